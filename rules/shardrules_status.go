package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ShardRulesStatus reports how far the fleet is from the spec.
type ShardRulesStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// LastHeartbeatTime is when the controller last found this status to be true. It does so every 10 seconds.
	// After 30 seconds without that, the status is stale.
	LastHeartbeatTime *metav1.Time `json:"lastHeartbeatTime,omitempty"`
	// Conditions has Ready, which is true when every unit is in the shard that this generation gives it, and an operator
	// can write it there. While it is false, either Reconciling or Stalled is true: Stalled if someone has to act.
	// With spec.pods there is also Injecting, which is true when the webhook selects those Pods.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Shards counts each shard's units and live proxies.
	Shards []ShardStatus `json:"shards,omitempty"`
	// Moving counts the units that are being handed over, or wait to be.
	// +optional
	Moving int32 `json:"moving"`
	// Held counts the units that no shard has.
	// +optional
	Held int32 `json:"held"`
	// Splits names up to 10 objects that link to roots in different shards, and that no shard may therefore write.
	// Each comes with its remedy.
	Splits []string `json:"splits,omitempty"`
	// Warnings lists what needs attention, each with its remedy. It has at most 10 entries for each reason.
	Warnings []Warning `json:"warnings,omitempty"`
	// PendingEdit is set while an edit waits for approval, because it would move more units than spec.maxMovesPerEdit.
	PendingEdit *PendingEdit `json:"pendingEdit,omitempty"`
	// Adoption shows whether the shard with keepLeases has taken over from the operator's Pod that had no proxy.
	Adoption *Adoption `json:"adoption,omitempty"`
	// Configuration is what proxies follow. It comes from the last valid spec.
	Configuration *Configuration `json:"configuration,omitempty"`
	// LastGoodSpec is the spec that Configuration came from. It places new roots and Pods while the spec is invalid,
	// and all units while an edit waits for approval.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:Type=object
	// +kubebuilder:pruning:PreserveUnknownFields
	LastGoodSpec *ShardRulesSpec `json:"lastGoodSpec,omitempty"`
}

// Adoption records whether an operator Pod that has no proxy may still lead.
type Adoption struct {
	// Complete is true once other shards may be given units. It never turns false again.
	Complete bool `json:"complete,omitempty"`
	// Acquired names the leases that have been acquired through a proxy so far.
	Acquired []string `json:"acquired,omitempty"`
}

// ShardStatus is one shard's share of the fleet.
type ShardStatus struct {
	// Name is the shard's name.
	Name string `json:"name"`
	// Units counts the units that the shard has.
	Units int32 `json:"units"`
	// LiveProxies counts the proxies that serve the shard.
	LiveProxies int32 `json:"liveProxies"`
	// Unhealthy counts the shard's units that have a root that is not healthy.
	Unhealthy int32 `json:"unhealthy,omitempty"`
	// Unwatched counts the shard's units that have a root in a namespace that its operator does not watch.
	Unwatched int32 `json:"unwatched,omitempty"`
	// NoClientSince is set while the shard has live proxies, and no client lists or watches roots through any of them.
	// Its operator is then starting, is down, or goes around its proxy.
	NoClientSince *metav1.Time `json:"noClientSince,omitempty"`
	// Admission is Routed if the shard's proxies answer the calls to the operator's webhooks, PartlyRouted if only some do,
	// and NoWebhook if they say that this version has no webhook server. It is empty if they take no part.
	Admission ShardAdmission `json:"admission,omitempty"`
	// Pinned counts the shard's units that a pin keeps there.
	Pinned int32 `json:"pinned,omitempty"`
	// Busy counts the shard's units that are in the middle of an operation, and that only a pin can move.
	Busy int32 `json:"busy,omitempty"`
	// FailedOver counts the units that the rules give to this shard, and that others have because it had no operator.
	FailedOver int32 `json:"failedOver,omitempty"`
	// BreakerTripped is true while the shard's destructive writes are refused, because it has exceeded limits.destructive.
	BreakerTripped bool `json:"breakerTripped,omitempty"`
}

// PendingEdit is an edit of the spec that is not in force, because it would move too many units.
type PendingEdit struct {
	// Generation is the value to write in spec.approvedGeneration.
	Generation int64 `json:"generation"`
	// Moves is the number of units that the edit would have moved when it was made.
	Moves int32 `json:"moves"`
	// Summary says between which shards they would move.
	Summary string `json:"summary,omitempty"`
	// Digest is a hash of the fields that place units. An approval does not cover a later change to those.
	Digest string `json:"digest"`
}

// Warning is one thing that needs attention.
type Warning struct {
	// Reason names the kind of warning. It is also the reason of the Event that announced it.
	Reason WarningReason `json:"reason"`
	// Shard is the shard that it is about, if there is one.
	Shard string `json:"shard,omitempty"`
	// Subject names the root, rule or object that it is about, if there is one.
	Subject string `json:"subject,omitempty"`
	// Message says what is wrong, and what to do.
	Message string `json:"message"`
}

// WarningReason names a kind of warning. Later releases may add more.
type WarningReason string

// The values of WarningReason.
const (
	// WarningPinUnknownUnit means that a pin names no root that exists.
	WarningPinUnknownUnit WarningReason = "PinUnknownUnit"
	// WarningPinBlocked means that the pins of a unit disagree, or that their shard cannot take it.
	WarningPinBlocked WarningReason = "PinBlocked"
	// WarningRuleOverridden means that a rollout has taken units from the shard that a rule gives them.
	WarningRuleOverridden WarningReason = "RuleOverridden"
	// WarningBusyUnknown means that the busy expression fails for a root, which therefore counts as busy.
	WarningBusyUnknown WarningReason = "BusyUnknown"
	// WarningFailedOver means that other shards have units of a shard that had no operator.
	WarningFailedOver WarningReason = "FailedOver"
	// WarningBreakerTripped means that a shard's destructive writes are refused.
	WarningBreakerTripped WarningReason = "BreakerTripped"
	// WarningBreakerFailing means that a proxy cannot count destructive writes, and so refuses them.
	WarningBreakerFailing WarningReason = "BreakerFailing"
	// WarningLimitsNotEnforced means that a shard has limits, and a proxy of a release that ignores them.
	WarningLimitsNotEnforced WarningReason = "LimitsNotEnforced"
	// WarningContestedObject means that several shards keep rewriting one shared object.
	WarningContestedObject WarningReason = "ContestedObject"
	// WarningHiddenRead means that an operator asks for an object that is hidden from its shard.
	WarningHiddenRead WarningReason = "HiddenRead"
	// WarningLargeUnit means that one unit has much of the fleet, or more roots than a unit may have.
	WarningLargeUnit WarningReason = "LargeUnit"
)
