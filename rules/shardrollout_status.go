package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The conditions of a ShardRollout, besides Ready, which is true once it has completed.
const (
	// ConditionAccepted is false if the rollout is refused, and its reason says why.
	ConditionAccepted = "Accepted"
	// ConditionReconciling is true while the rollout goes on by itself.
	ConditionReconciling = "Reconciling"
	// ConditionAwaitingPromotion is true at a manual gate.
	ConditionAwaitingPromotion = "AwaitingPromotion"
	// ConditionStalled is true if the rollout is refused, is at a step that selects no unit, has failed, is aborted, or
	// waits for units to be allowed.
	ConditionStalled = "Stalled"
	// ConditionInForce is true while the rollout overrides the rules.
	ConditionInForce = "InForce"
)

// ShardRolloutStatus is a rollout's progress. The units that it has moved are recorded in their ShardAssignments.
type ShardRolloutStatus struct {
	// ObservedGeneration is the generation that this status describes. It is -1 until the controller has seen the
	// rollout, so that no GitOps tool takes a rollout without conditions for a finished one.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Phase sums up the rollout in one word.
	Phase RolloutPhase `json:"phase,omitempty"`
	// Conditions are Ready, Accepted, Reconciling, AwaitingPromotion, Stalled and InForce. The message of Ready always
	// says where the rollout stands.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Sequence numbers the rollouts of one ShardRules in the order in which they started. It is absent until this one
	// starts.
	Sequence int32 `json:"sequence,omitempty"`
	// ValidationMode is the mode in use, from the spec or from the controller's default.
	ValidationMode ValidationMode `json:"validationMode,omitempty"`
	// Step is the number of the current step, counting from 1.
	Step int32 `json:"step,omitempty"`
	// MatchedStep is the number of the latest step whose match has selected a unit. That step does not count as empty if
	// the new operator later changes the unit so that it no longer matches.
	MatchedStep int32 `json:"matchedStep,omitempty"`
	// Operator records how long the new shard's operator has run without interruption.
	Operator *RolloutOperator `json:"operator,omitempty"`
	// GateReached is when all the units of the current step had moved and were healthy.
	GateReached *metav1.MicroTime `json:"gateReached,omitempty"`
	// Units counts the units that the rollout covers.
	// +optional
	Units RolloutUnits `json:"units"`
	// InFlight lists the units that the rollout is waiting for. A unit is listed before it is moved.
	InFlight []UnitInFlight `json:"inFlight,omitempty"`
	// PassedOver lists the first 20 units that are due to move, or to return, but cannot, and then the first 20 that are
	// skipped or pinned.
	PassedOver []UnitPassedOver `json:"passedOver,omitempty"`
	// KeptApart lists the first 20 units that are linked to a root in another shard, because the rollout has moved only
	// one of the two.
	KeptApart []UnitKeptApart `json:"keptApart,omitempty"`
	// Analysis has the results for the latest step that was analysed.
	Analysis []AnalysisResult `json:"analysis,omitempty"`
	// Failure is what paused or aborted the rollout.
	Failure *RolloutFailure `json:"failure,omitempty"`
	// Failures counts the failures so far. To resume after one, set spec.retry to this value.
	Failures int32 `json:"failures,omitempty"`
	// Attempt is the latest value of spec.attempt that the rollout has acted on.
	Attempt int32 `json:"attempt,omitempty"`
	// Aborting turns true when an abort starts, and stays true until another attempt.
	Aborting bool `json:"aborting,omitempty"`
	// Retired is true once a finished or deleted rollout no longer overrides the rules. Only another attempt makes
	// it false again.
	Retired bool `json:"retired,omitempty"`
}

// RolloutPhase sums up a rollout in one word.
//
// +kubebuilder:validation:Enum=Progressing;AwaitingPromotion;Paused;Completed;Aborted
type RolloutPhase string

const (
	// PhaseProgressing means that the rollout is moving units, waiting for them, or returning them in an abort.
	PhaseProgressing RolloutPhase = "Progressing"
	// PhaseAwaitingPromotion means that it waits at a manual gate.
	PhaseAwaitingPromotion RolloutPhase = "AwaitingPromotion"
	// PhasePaused means that it was paused or deleted, has failed, is at an empty step, waits for units to be allowed, or
	// is refused.
	PhasePaused RolloutPhase = "Paused"
	// PhaseCompleted means that every step has passed. No other phase follows.
	PhaseCompleted RolloutPhase = "Completed"
	// PhaseAborted means that an abort has returned all the units that it could. Only another attempt leaves this phase.
	PhaseAborted RolloutPhase = "Aborted"
)

// Final says whether the rollout has ended.
func (p RolloutPhase) Final() bool { return p == PhaseCompleted || p == PhaseAborted }

// RolloutUnits counts a rollout's units. The other four counts add up to total.
type RolloutUnits struct {
	// Total counts the units that would be in the old shard without the rollout.
	Total int32 `json:"total"`
	// Moved counts the units that are in the new shard, and no longer in flight.
	Moved int32 `json:"moved"`
	// InFlight counts the units that the rollout is waiting for.
	InFlight int32 `json:"inFlight"`
	// PassedOver counts the units that are due to move, or to return, but cannot, and those that are skipped or pinned.
	PassedOver int32 `json:"passedOver"`
	// Pending counts the remaining units, which are in the old shard.
	Pending int32 `json:"pending"`
}

// RolloutOperator is what a rollout has seen of the operator that it moves units to.
type RolloutOperator struct {
	// Runs has an identifier for each working replica of the operator. A replica gets a new one whenever it restarts or
	// is otherwise interrupted.
	Runs []string `json:"runs"`
	// Since is when the newest of those runs was first seen. A unit's health before then does not count.
	Since metav1.MicroTime `json:"since"`
	// Restarts counts the restarts and other interruptions that were seen while the operator had units of the rollout.
	Restarts int32 `json:"restarts,omitempty"`
}

// UnitKeptApart is a unit that is linked to another, and will be joined with it once both are in one shard.
type UnitKeptApart struct {
	// Lead is the unit's lead.
	Lead RootReference `json:"lead"`
	// From is a root of the other unit.
	From RootReference `json:"from"`
}

// UnitInFlight is a unit that a rollout is waiting for.
type UnitInFlight struct {
	// Lead is the unit's lead.
	Lead RootReference `json:"lead"`
	// State says what the rollout is waiting for.
	State FlightState `json:"state"`
	// Since is when the unit entered this state. The progressDeadline counts from then.
	Since metav1.MicroTime `json:"since"`
	// HealthySince is when the unit last turned healthy in the new shard. The wait of minHealthy counts from then.
	HealthySince *metav1.MicroTime `json:"healthySince,omitempty"`
}

// FlightState says what a rollout is waiting for. The progressDeadline counts from the start of each state but
// Returning.
//
// +kubebuilder:validation:Enum=Moving;Verifying;Relapsed;Starting;Returning
type FlightState string

const (
	// FlightMoving lasts until the new shard may write the unit.
	FlightMoving FlightState = "Moving"
	// FlightVerifying lasts until the unit has been healthy for minHealthy. While it is unhealthy, no other unit moves.
	FlightVerifying FlightState = "Verifying"
	// FlightRelapsed is for a unit that had passed and then turned unhealthy, or whose operator stopped or restarted. No
	// other unit moves, and no step passes, until it has been healthy for minHealthy again.
	FlightRelapsed FlightState = "Relapsed"
	// FlightStarting is for a unit that was created in the new shard less than progressDeadline ago, until it is first
	// healthy. It does not count towards maxInFlight, and delays only the groups of spec.last and completion.
	FlightStarting FlightState = "Starting"
	// FlightReturning lasts, in an abort, until the old shard may write the unit again.
	FlightReturning FlightState = "Returning"
)

// UnitPassedOver is a unit that a rollout cannot move for now.
type UnitPassedOver struct {
	// Lead is the unit's lead.
	Lead RootReference `json:"lead"`
	// Reason is Unhealthy, NotAccepted, Unwatched, InDoubt, Busy, Destroys, Skipped or Pinned.
	Reason string `json:"reason"`
	// Message explains the reason in words.
	Message string `json:"message"`
}

// The reasons of a UnitPassedOver that a person has chosen. No step waits for such a unit.
const (
	// PassedOverSkipped is for a unit that spec.skip names.
	PassedOverSkipped = "Skipped"
	// PassedOverPinned is for a unit that a pin of the ShardRules names.
	PassedOverPinned = "Pinned"
)

// RolloutFailure says what stopped a rollout.
type RolloutFailure struct {
	// Reason is ProgressDeadlineExceeded, AnalysisFailed, BreakerTripped, Competing or Restored.
	Reason string `json:"reason"`
	// Message names the unit, the analysis or the other rollout.
	Message string `json:"message"`
}
