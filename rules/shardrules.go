package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionReady is true when every unit is in the shard that the current generation gives it, and an operator can write it there.
const ConditionReady = "Ready"

// ShardRules divides an operator's objects between shards, each of which runs one version of the operator.
// What it divides is units: a unit is a resource that the operator reconciles, with all that belongs to it or refers
// to it. Operators that create each other's resources share one ShardRules.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=shardrules,singular=shardrules,categories=shardgate
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="the name is used as a label value: shorten it to 63 characters"
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Default,type=string,JSONPath=`.spec.defaultShard`
// +kubebuilder:printcolumn:name=Moving,type=integer,JSONPath=`.status.moving`
// +kubebuilder:printcolumn:name=Held,type=integer,JSONPath=`.status.held`
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name=Heartbeat,type=date,JSONPath=`.status.lastHeartbeatTime`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ShardRules struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ShardRulesSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={observedGeneration:-1}
	Status ShardRulesStatus `json:"status,omitzero"`
}

// ShardRulesList is a list of ShardRules.
//
// +kubebuilder:object:root=true
type ShardRulesList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ShardRules `json:"items"`
}

// ShardRulesSpec names the shards, says which units each gets, and describes the operator.
//
// +kubebuilder:validation:XValidation:rule="self.shards.exists(s, s.name == self.defaultShard)",messageExpression="'unknown shard ' + self.defaultShard + ': add it to spec.shards, or name one that is there'",fieldPath=".defaultShard"
// +kubebuilder:validation:XValidation:rule="!has(self.rules) || self.rules.all(r, !has(r.shard) || self.shards.exists(s, s.name == r.shard))",messageExpression="'unknown shard %s: add it to spec.shards, or name one that is there'.format([self.rules.filter(r, has(r.shard) && !self.shards.exists(s, s.name == r.shard))[0].shard])",fieldPath=".rules"
// +kubebuilder:validation:XValidation:rule="!has(self.rules) || self.rules.all(r, !has(r.spread) || r.spread.all(name, self.shards.exists(s, s.name == name)))",message="a spread names an unknown shard: add it to spec.shards, or name one that is there",fieldPath=".rules"
// +kubebuilder:validation:XValidation:rule="!has(self.pins) || self.pins.all(p, self.shards.exists(s, s.name == p.shard))",messageExpression="'unknown shard %s: add it to spec.shards, name one that is there, or remove the pin'.format([self.pins.filter(p, !self.shards.exists(s, s.name == p.shard))[0].shard])",fieldPath=".pins"
// +kubebuilder:validation:XValidation:rule="(has(self.preset) && size(self.preset) > 0) || (has(self.roots) && size(self.roots) > 0)",message="say what the operator reconciles: set preset or roots"
// +kubebuilder:validation:XValidation:rule="has(self.versioning) || (self.shards.all(s, !has(s.accepts)) && (!has(self.rules) || self.rules.all(r, !has(r.match) || !has(r.match.version))))",message="accepts and match.version need spec.versioning, which says where versions are recorded"
type ShardRulesSpec struct {
	// Shards are the versions of the operator that share the units.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:XValidation:rule="size(self.filter(s, has(s.keepLeases) && s.keepLeases)) <= 1",message="at most one shard may have keepLeases"
	Shards []Shard `json:"shards"`
	// DefaultShard gets every unit that no rule matches, including those in new namespaces.
	// It also writes the singletons, and the orphans that have no last shard.
	// +kubebuilder:validation:MaxLength=63
	DefaultShard string `json:"defaultShard"`
	// Rules are tried in order. A unit is placed by the first rule that matches its lead and whose shard accepts it.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.name == b.name))",message="give each rule a name of its own"
	Rules []Rule `json:"rules,omitempty"`
	// Pins keep single units in a shard, above every rule and rollout. `shardgate move` adds one, and `shardgate unpin`
	// removes it. A pin also moves a unit that is unhealthy or busy.
	// +kubebuilder:validation:MaxItems=512
	Pins []Pin `json:"pins,omitempty"`
	// MaxMovesPerEdit makes an edit of this spec wait if it would move more units than this, until approvedGeneration
	// names it. Units that pins and rollouts move do not count. Default: no limit.
	// +kubebuilder:validation:XValidation:rule="self > 0",message="write 1 or more, or remove the field to have no limit"
	MaxMovesPerEdit *int32 `json:"maxMovesPerEdit,omitempty"`
	// ApprovedGeneration lets an edit exceed maxMovesPerEdit. Set it to status.pendingEdit.generation. An edit can also
	// approve itself, by setting this to the metadata.generation that the edit will have.
	// +kubebuilder:validation:Minimum=0
	ApprovedGeneration int64 `json:"approvedGeneration,omitempty"`
	// Preset names built-in descriptions of operators, such as eck. The fields beside it add to the presets,
	// and replace their healthy, busy, groupBy, children, handover and settle.
	// +kubebuilder:validation:MaxItems=32
	Preset []string `json:"preset,omitempty"`
	// Pods selects the operator's Pods, with one entry for each of its workloads. The controller's webhook adds the
	// proxy to each of these Pods when it is created. While the webhook is down, they cannot be created.
	// Leave it out if you add the proxy with `shardgate inject`.
	// +kubebuilder:validation:MaxItems=16
	Pods []OperatorPods `json:"pods,omitempty"`

	Operator `json:",inline"`

	// Versioning turns on routing by the version that an operator records on its roots.
	Versioning *Versioning `json:"versioning,omitempty"`
}

// Shard is one version of the operator, with all its replicas.
type Shard struct {
	// Name identifies the shard in rules, in rollouts and in a proxy's --shard flag. It must be a DNS label.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// KeepLeases lets this shard use the operator's leader leases under their own names, where other shards get renamed
	// copies. Set it on the version that ran before Shardgate, so that its Pods with and without a proxy never lead
	// together. At most one shard may have it.
	KeepLeases bool `json:"keepLeases,omitempty"`
	// Accepts is a semver range, such as ">=1.2 <2". The shard is never given a unit whose version is outside it.
	// It needs spec.versioning.
	// +kubebuilder:validation:MaxLength=256
	Accepts string `json:"accepts,omitempty"`
	// Images are globs for the image of the operator's container. A Pod of spec.pods joins the first shard that has
	// a matching glob, and is refused if there is none. A Pod with the label shardgate.dev/shard joins that shard instead.
	// In a glob, * stands for any text, slashes included. An image that has both a tag and a digest matches by either.
	Images *ImageGlobs `json:"images,omitempty"`
	// Limits bounds the rate of the shard's writes, and how much it may delete.
	Limits *ShardLimits `json:"limits,omitempty"`
}

// Rule places the units that it matches. It has exactly one of shard, spread and hold.
//
// +kubebuilder:validation:XValidation:rule="(has(self.shard) ? 1 : 0) + (has(self.spread) ? 1 : 0) + (has(self.hold) && self.hold ? 1 : 0) == 1",message="a rule needs exactly one of shard, spread and hold"
// +kubebuilder:validation:XValidation:rule="!has(self.failoverAfter) || (has(self.spread) && size(self.spread) > 1)",message="failoverAfter needs a spread of two or more shards, among which the units fail over"
type Rule struct {
	// Name identifies the rule in the output of `shardgate explain` and `shardgate plan`.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Match selects the units. If it is empty, the rule matches all of them.
	// +optional
	Match Match `json:"match,omitzero"`
	// Shard names the shard that gets every matched unit.
	// +kubebuilder:validation:MaxLength=63
	Shard string `json:"shard,omitempty"`
	// Spread divides the matched units between shards, by weight. Only shards that accept the unit take part.
	// Changing one weight moves units only to or from that shard.
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(name, self[name] >= 0) && self.exists(name, self[name] > 0)",message="weights may not be negative, and one must be above 0"
	Spread map[string]int32 `json:"spread,omitempty"`
	// FailoverAfter is how long a shard of the spread may be without an operator before its units go to the spread's other
	// shards. They return, a few at a time, once it is steady again. From 5s to 24h. Default: they stay.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('5s') && duration(self) <= duration('24h')",message="write a duration from 5s to 24h, such as 2m, or remove the field to have no failover"
	FailoverAfter *metav1.Duration `json:"failoverAfter,omitempty"`
	// Hold gives the matched units to no shard. No operator sees or writes a held unit.
	Hold bool `json:"hold,omitempty"`
}

// Match selects a unit if every field that is set matches the unit's lead.
// The lead is the one root of a unit that rules are matched against.
type Match struct {
	// Namespaces are globs, one of which must match the lead's namespace. A glob may use *, ? and [a-z].
	// An empty list is refused. It never matches a cluster-scoped lead.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=4096
	Namespaces []string `json:"namespaces,omitempty"`
	// Names are globs, one of which must match the lead's name. A glob may use *, ? and [a-z]. An empty list is refused.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=4096
	Names []string `json:"names,omitempty"`
	// Kinds must include the lead's kind. Each must be a root kind.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=128
	Kinds []string `json:"kinds,omitempty"`
	// NamespaceSelector selects by the labels of the lead's namespace. It never matches a cluster-scoped lead.
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// ObjectSelector selects by the lead's labels.
	ObjectSelector *metav1.LabelSelector `json:"objectSelector,omitempty"`
	// Version is a semver range for the unit's version, and needs spec.versioning.
	// It never matches a new root, which has no version yet.
	// +kubebuilder:validation:MaxLength=256
	Version string `json:"version,omitempty"`
	// Expression is a CEL expression that must be true of the lead, which it calls self.
	// It has the libraries and the cost limit of Kubernetes' CEL.
	// +kubebuilder:validation:MaxLength=4096
	Expression string `json:"expression,omitempty"`
	// Percent selects about that share of the units, and always the same ones. Raising it only adds units.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Percent *int32 `json:"percent,omitempty"`
}

// Versioning says where an operator records the version that manages a root.
type Versioning struct {
	// Annotation is the key of the annotation in which the operator records its version on a root.
	// +kubebuilder:validation:MinLength=1
	Annotation string `json:"annotation"`
	// Unmarked gives a version to roots that an operator managed before it began to write the annotation.
	Unmarked *Unmarked `json:"unmarked,omitempty"`
}

// Unmarked tells an old root that lacks the annotation from a new root that does not have it yet.
type Unmarked struct {
	// WithChildren lists resources, such as pods. A root is old if it has such children when the controller first sees it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	WithChildren []string `json:"withChildren"`
	// Assume is the version that an old root is taken to have.
	// +kubebuilder:validation:MinLength=1
	Assume string `json:"assume"`
}
