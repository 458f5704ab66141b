package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RolloutFinalizer keeps a deleted ShardRollout in existence for as long as some unit's shard depends on it.
const RolloutFinalizer = "shardgate.dev/rollout"

// ShardRollout moves units from one shard to another in steps, and stops if they turn unhealthy.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=shardgate
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.status) || !has(oldSelf.status.sequence) || (self.spec.shardRules == oldSelf.spec.shardRules && self.spec.from == oldSelf.spec.from && self.spec.to == oldSelf.spec.to)",message="shardRules, from and to cannot change once the rollout has started: create another rollout"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase != 'Completed' || self.spec.steps == oldSelf.spec.steps",message="the steps of a completed rollout cannot change: create another rollout"
// +kubebuilder:printcolumn:name=Rules,type=string,JSONPath=`.spec.shardRules`
// +kubebuilder:printcolumn:name=From,type=string,JSONPath=`.spec.from`
// +kubebuilder:printcolumn:name=To,type=string,JSONPath=`.spec.to`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Step,type=integer,JSONPath=`.status.step`
// +kubebuilder:printcolumn:name=Moved,type=integer,JSONPath=`.status.units.moved`
// +kubebuilder:printcolumn:name=Units,type=integer,JSONPath=`.status.units.total`
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ShardRollout struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the plan of the rollout, and the fields that steer it.
	Spec ShardRolloutSpec `json:"spec"`
	// Status is the rollout's progress.
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status ShardRolloutStatus `json:"status,omitzero"`
}

// ShardRolloutList is a list of ShardRollouts.
//
// +kubebuilder:object:root=true
type ShardRolloutList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ShardRollout `json:"items"`
}

// ShardRolloutSpec says which units move, how fast, and what must hold before each step passes.
//
// +kubebuilder:validation:XValidation:rule="self.from != self.to",message="from and to must be different shards"
// +kubebuilder:validation:XValidation:rule="!has(self.attempt) || self.attempt <= (has(oldSelf.attempt) ? oldSelf.attempt : 0) || !((has(self.abort) && self.abort) || (has(self.promote) && self.promote > 0))",message="remove abort and promote when you raise attempt, because they were meant for the earlier attempt"
type ShardRolloutSpec struct {
	// ShardRules names the ShardRules whose units are moved. The rollout never edits it. This field, from and to cannot
	// change once the rollout has started.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	ShardRules string `json:"shardRules"`
	// From is the shard that the units leave. The rollout covers every unit that the rules, or an earlier completed
	// rollout, give to this shard.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	From string `json:"from"`
	// To is the shard that the units move to.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	To string `json:"to"`
	// ValidationMode says whether a step passes by itself or waits for a promotion. Default: the controller's
	// --default-validation-mode.
	ValidationMode ValidationMode `json:"validationMode,omitempty"`
	// Steps say which units move before each gate. They are cumulative, so each includes the units of the steps before
	// it.
	// +required
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=50
	Steps []Step `json:"steps"`
	// Last keeps important units for the final step. A unit belongs to an entry if the entry matches any of its roots.
	// The units of each entry start to move when all the units before them have moved and are healthy.
	// +kubebuilder:validation:MaxItems=16
	Last []Match `json:"last,omitempty"`
	// MaxInFlight is how many units may be moving, or waiting to have been healthy for minHealthy, at one time. Default:
	// 1.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=500
	MaxInFlight int32 `json:"maxInFlight,omitempty"`
	// MinHealthy is how long a moved unit must stay healthy while the new operator runs without interruption. Set it
	// above the time that the new version takes to start changing a unit, because until then the unit shows the health
	// that the old version left. Default: 30s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	MinHealthy *metav1.Duration `json:"minHealthy,omitempty"`
	// ProgressDeadline is how long one unit may take to become healthy before the rollout fails. A restart of the
	// operator does not reset it. Default: 30m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	ProgressDeadline *metav1.Duration `json:"progressDeadline,omitempty"`
	// OnFailure says what happens when a unit misses progressDeadline, an analysis fails, or the new shard's breaker
	// trips. Default: Pause.
	OnFailure FailurePolicy `json:"onFailure,omitempty"`
	// Analysis lists checks that run at the end of every step. The step passes only if all of them do.
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	Analysis []Analysis `json:"analysis,omitempty"`
	// Preview orders the units by what the new version would do to them, and keeps back those that it would destroy.
	Preview *RolloutPreview `json:"preview,omitempty"`

	// Promote opens the manual gate after the step with this number, counting from 1. It opens no other gate.
	// +kubebuilder:validation:Minimum=0
	Promote int32 `json:"promote,omitempty"`
	// Paused stops the rollout from starting moves or analysis. Handovers that have begun still finish.
	Paused bool `json:"paused,omitempty"`
	// Retry resumes a rollout that a failure has paused. Set it to the value of status.failures.
	// +kubebuilder:validation:Minimum=0
	Retry int32 `json:"retry,omitempty"`
	// Abort returns the moved units to the old shard. It cannot be called off, and does nothing to a completed rollout.
	Abort bool `json:"abort,omitempty"`
	// Attempt starts the rollout again from step 1 when you raise it above status.attempt, as after an abort or a failure.
	// An abort that is under way ends first. It does nothing to a completed rollout.
	// +kubebuilder:validation:Minimum=0
	Attempt int32 `json:"attempt,omitempty"`
	// Skip lists units that stay where they are, also in an abort and after completion. No step waits for them. An entry
	// names any root of its unit. One that names no root pauses the rollout until it is corrected or removed.
	// +kubebuilder:validation:MaxItems=500
	Skip []RootReference `json:"skip,omitempty"`
}

// Step says which units have moved by the end of one step. Set exactly one of match, count and percent.
//
// +kubebuilder:validation:XValidation:rule="(has(self.match) ? 1 : 0) + (has(self.count) ? 1 : 0) + (has(self.percent) ? 1 : 0) == 1",message="a step needs exactly one of match, count and percent"
type Step struct {
	// Match moves the units whose lead it matches.
	Match *Match `json:"match,omitempty"`
	// Count moves units until this many have moved in all.
	// +kubebuilder:validation:Minimum=1
	Count int32 `json:"count,omitempty"`
	// Percent moves units until this share of them has moved, rounded up to a whole unit.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Percent int32 `json:"percent,omitempty"`
	// Soak is how long to wait once all the step's units are healthy, before the analysis runs and the step passes. It
	// starts again if the new operator restarts. Manual mode ignores it.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	Soak *metav1.Duration `json:"soak,omitempty"`
}

// ValidationMode says whether a step passes by itself or waits for a promotion.
//
// +kubebuilder:validation:Enum=auto;manual
type ValidationMode string

const (
	// ValidationAuto passes a step after its soak and analysis.
	ValidationAuto ValidationMode = "auto"
	// ValidationManual passes a step after its analysis and a promotion. The final step needs no promotion.
	ValidationManual ValidationMode = "manual"
)

// FailurePolicy says what a rollout does when it fails.
//
// +kubebuilder:validation:Enum=Pause;Abort
type FailurePolicy string

const (
	// PauseOnFailure leaves every unit where it is, until the rollout is resumed or aborted.
	PauseOnFailure FailurePolicy = "Pause"
	// AbortOnFailure returns the moved units to the old shard.
	AbortOnFailure FailurePolicy = "Abort"
)
