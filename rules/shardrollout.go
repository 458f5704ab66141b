package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// RolloutFinalizer keeps a ShardRollout for as long as some unit's shard depends on it.
const RolloutFinalizer = "shardgate.dev/rollout"

// ShardRollout moves the units that a ShardRules gives to one shard to another, in gated steps.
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

	Spec ShardRolloutSpec `json:"spec"`
	// +optional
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

// ShardRolloutSpec says what moves where, how fast, and on what evidence.
//
// +kubebuilder:validation:XValidation:rule="self.from != self.to",message="from and to must be different shards"
type ShardRolloutSpec struct {
	// ShardRules names the rules whose units are moved. Their spec is never edited.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	ShardRules string `json:"shardRules"`
	// From is the shard that the rules, or a completed rollout, give the units to.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	From string `json:"from"`
	// To is the shard that they move to.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	To string `json:"to"`
	// ValidationMode says what passes a step. Default: the controller's.
	ValidationMode ValidationMode `json:"validationMode,omitempty"`
	// Steps are cumulative: each includes the units of those before it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=50
	Steps []Step `json:"steps"`
	// Last keeps a unit for the final step if it matches any of its roots. Each group starts when all before it has moved and is healthy.
	// +kubebuilder:validation:MaxItems=16
	Last []Match `json:"last,omitempty"`
	// MaxInFlight limits the units that have moved and not yet been healthy for minHealthy. Default: 1.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=500
	MaxInFlight int32 `json:"maxInFlight,omitempty"`
	// MinHealthy is how long a moved unit must stay healthy, while the new shard's operator has it and runs without a break. Default: 30s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	MinHealthy *metav1.Duration `json:"minHealthy,omitempty"`
	// ProgressDeadline is how long one unit may take to become healthy. A restart of the operator does not reset it. Default: 30m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	ProgressDeadline *metav1.Duration `json:"progressDeadline,omitempty"`
	// OnFailure says what a missed deadline or a failed analysis does. Default: Pause.
	OnFailure FailurePolicy `json:"onFailure,omitempty"`
	// Analysis lists checks, each of which must pass before a step does.
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	Analysis []Analysis `json:"analysis,omitempty"`

	// Promote is the number of a step, from 1. It opens the manual gate after that step, and no other.
	// +kubebuilder:validation:Minimum=0
	Promote int32 `json:"promote,omitempty"`
	// Paused stops new moves. Handovers that have begun finish.
	Paused bool `json:"paused,omitempty"`
	// Retry resumes after a failure when it equals status.failures.
	// +kubebuilder:validation:Minimum=0
	Retry int32 `json:"retry,omitempty"`
	// Abort returns the moved units. It cannot be undone, and does nothing to a completed rollout.
	Abort bool `json:"abort,omitempty"`
}

// Step names units by exactly one of match, count and percent.
//
// +kubebuilder:validation:XValidation:rule="(has(self.match) ? 1 : 0) + (has(self.count) ? 1 : 0) + (has(self.percent) ? 1 : 0) == 1",message="a step needs exactly one of match, count and percent"
type Step struct {
	// Match adds the units whose lead it matches.
	Match *Match `json:"match,omitempty"`
	// Count brings the number of moved units up to this.
	// +kubebuilder:validation:Minimum=1
	Count int32 `json:"count,omitempty"`
	// Percent brings the share of moved units up to this, rounded up to a whole unit.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Percent int32 `json:"percent,omitempty"`
	// Soak is the wait between the step's last unit being healthy and the analysis. It starts again when the new
	// shard's operator restarts. Manual mode ignores it.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h))+$')",message="write a duration such as 30s, 10m or 1h30m"
	Soak *metav1.Duration `json:"soak,omitempty"`
}

// ValidationMode says what passes a step.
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

// The values of FailurePolicy.
const (
	PauseOnFailure FailurePolicy = "Pause"
	AbortOnFailure FailurePolicy = "Abort"
)
