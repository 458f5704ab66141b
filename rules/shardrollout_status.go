package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The conditions of a ShardRollout, besides Ready, which is true once it has completed.
const (
	// ConditionAccepted is false, with the reason, for a rollout that is refused.
	ConditionAccepted = "Accepted"
	// ConditionReconciling is true while the rollout goes on by itself.
	ConditionReconciling = "Reconciling"
	// ConditionAwaitingPromotion is true at a manual gate.
	ConditionAwaitingPromotion = "AwaitingPromotion"
	// ConditionStalled is true when the rollout is refused, has a step with nothing to try, has failed, or is aborted.
	ConditionStalled = "Stalled"
	// ConditionInForce is true while the rollout overrides the rules.
	ConditionInForce = "InForce"
)

// ShardRolloutStatus is a rollout's progress. Which units it has moved is recorded in their ShardAssignments.
type ShardRolloutStatus struct {
	// ObservedGeneration is the generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Phase sums up the rollout. A refused one is Paused, and one that is returning its units is Progressing.
	Phase RolloutPhase `json:"phase,omitempty"`
	// Conditions has Ready, Accepted, Reconciling, AwaitingPromotion, Stalled and InForce.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Sequence orders the rollouts of one ShardRules. It is absent until the rollout starts.
	Sequence int32 `json:"sequence,omitempty"`
	// ValidationMode is the mode in use.
	ValidationMode ValidationMode `json:"validationMode,omitempty"`
	// Step is the number of the current step, from 1.
	Step int32 `json:"step,omitempty"`
	// MatchedStep is the number of the latest step whose match has selected a unit.
	MatchedStep int32 `json:"matchedStep,omitempty"`
	// Operator is what has been seen of the operator of to.
	Operator *RolloutOperator `json:"operator,omitempty"`
	// GateReached is when the current step's units had all moved and were healthy.
	GateReached *metav1.MicroTime `json:"gateReached,omitempty"`
	// Units counts the units that the rollout is about.
	// +optional
	Units RolloutUnits `json:"units"`
	// InFlight lists the units that the rollout is waiting for. A unit is listed before it is moved.
	InFlight []UnitInFlight `json:"inFlight,omitempty"`
	// PassedOver samples the units that are due to move, or to return, and cannot.
	PassedOver []UnitPassedOver `json:"passedOver,omitempty"`
	// KeptApart samples the units that are linked to a root which the rollout has not brought to the same shard.
	KeptApart []UnitKeptApart `json:"keptApart,omitempty"`
	// Analysis has the results for the latest step that was analysed.
	Analysis []AnalysisResult `json:"analysis,omitempty"`
	// Failure is what paused or aborted the rollout.
	Failure *RolloutFailure `json:"failure,omitempty"`
	// Failures counts the failures so far. Set spec.retry to it to resume.
	Failures int32 `json:"failures,omitempty"`
	// Aborting is true from the start of an abort on.
	Aborting bool `json:"aborting,omitempty"`
	// Retired is true once a finished or deleted rollout no longer overrides the rules. It never turns false again.
	Retired bool `json:"retired,omitempty"`
}

// RolloutPhase sums up a rollout.
//
// +kubebuilder:validation:Enum=Progressing;AwaitingPromotion;Paused;Completed;Aborted
type RolloutPhase string

// The values of RolloutPhase. Completed and Aborted are final.
const (
	PhaseProgressing       RolloutPhase = "Progressing"
	PhaseAwaitingPromotion RolloutPhase = "AwaitingPromotion"
	PhasePaused            RolloutPhase = "Paused"
	PhaseCompleted         RolloutPhase = "Completed"
	PhaseAborted           RolloutPhase = "Aborted"
)

// Final says whether no other phase can follow.
func (p RolloutPhase) Final() bool { return p == PhaseCompleted || p == PhaseAborted }

// RolloutUnits counts units. The last four add up to the first.
type RolloutUnits struct {
	// Total counts the units that would be in from without the rollout.
	Total int32 `json:"total"`
	// Moved counts those that are in to, and no longer in flight.
	Moved int32 `json:"moved"`
	// InFlight counts those that the rollout is waiting for.
	InFlight int32 `json:"inFlight"`
	// PassedOver counts those that are due to move, or to return, and cannot.
	PassedOver int32 `json:"passedOver"`
	// Pending counts the rest, which are in from.
	Pending int32 `json:"pending"`
}

// RolloutOperator is what a rollout has seen of the operator that it moves units to.
type RolloutOperator struct {
	// Runs identifies the unbroken runs of the operator's working replicas. A restart gives a replica another.
	Runs []string `json:"runs"`
	// Since is when the newest of them was first seen. Health from before does not count.
	Since metav1.MicroTime `json:"since"`
	// Restarts counts the restarts and other interruptions that were seen while the operator had units of the rollout.
	Restarts int32 `json:"restarts,omitempty"`
}

// UnitKeptApart is a unit that will be joined with another once both are in one shard.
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
	// State says what is awaited.
	State FlightState `json:"state"`
	// Since is when the state was entered. progressDeadline counts from it.
	Since metav1.MicroTime `json:"since"`
	// HealthySince is when the unit's present spell of health under the new shard began.
	HealthySince *metav1.MicroTime `json:"healthySince,omitempty"`
}

// FlightState says what a unit in flight is waiting for.
//
// +kubebuilder:validation:Enum=Moving;Verifying;Relapsed;Starting;Returning
type FlightState string

const (
	// FlightMoving lasts until the new shard may write the unit.
	FlightMoving FlightState = "Moving"
	// FlightVerifying lasts until the unit has been healthy for minHealthy.
	FlightVerifying FlightState = "Verifying"
	// FlightRelapsed is a unit of the new shard that turned unhealthy, or whose operator stopped or restarted.
	// It stops all moves until it has been healthy for minHealthy.
	FlightRelapsed FlightState = "Relapsed"
	// FlightStarting is a unit that was created in the new shard, until it is healthy. It takes no place of maxInFlight.
	FlightStarting FlightState = "Starting"
	// FlightReturning lasts until the old shard may write the unit again.
	FlightReturning FlightState = "Returning"
)

// UnitPassedOver is a unit that stays where it is for now.
type UnitPassedOver struct {
	// Lead is the unit's lead.
	Lead RootReference `json:"lead"`
	// Reason is Unhealthy, NotAccepted, Unwatched or InDoubt.
	Reason string `json:"reason"`
	// Message says the same in words.
	Message string `json:"message"`
}

// RolloutFailure is what stopped a rollout.
type RolloutFailure struct {
	// Reason is ProgressDeadlineExceeded, AnalysisFailed, Competing or Restored.
	Reason string `json:"reason"`
	// Message names the unit, the analysis or the other rollout.
	Message string `json:"message"`
}
