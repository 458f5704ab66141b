package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionReady is true when every unit is where the current generation puts it, and an operator can write it there.
const ConditionReady = "Ready"

// ShardRules divides the objects of one operator, or of several chained ones, between shards.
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

// ShardRulesSpec names the shards, says what each gets, and describes the operator.
//
// +kubebuilder:validation:XValidation:rule="self.shards.exists(s, s.name == self.defaultShard)",messageExpression="'unknown shard ' + self.defaultShard + ': add it to spec.shards, or name one that is there'",fieldPath=".defaultShard"
// +kubebuilder:validation:XValidation:rule="!has(self.rules) || self.rules.all(r, !has(r.shard) || self.shards.exists(s, s.name == r.shard))",messageExpression="'unknown shard %s: add it to spec.shards, or name one that is there'.format([self.rules.filter(r, has(r.shard) && !self.shards.exists(s, s.name == r.shard))[0].shard])",fieldPath=".rules"
// +kubebuilder:validation:XValidation:rule="!has(self.rules) || self.rules.all(r, !has(r.spread) || r.spread.all(name, self.shards.exists(s, s.name == name)))",message="a spread names an unknown shard: add it to spec.shards, or name one that is there",fieldPath=".rules"
// +kubebuilder:validation:XValidation:rule="(has(self.preset) && size(self.preset) > 0) || (has(self.roots) && size(self.roots) > 0)",message="say what the operator reconciles: set preset or roots"
// +kubebuilder:validation:XValidation:rule="has(self.versioning) || (self.shards.all(s, !has(s.accepts)) && (!has(self.rules) || self.rules.all(r, !has(r.match) || !has(r.match.version))))",message="accepts and match.version need spec.versioning, which says where versions are recorded"
type ShardRulesSpec struct {
	// Shards are the operator versions that share the fleet.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:XValidation:rule="size(self.filter(s, has(s.keepLeases) && s.keepLeases)) <= 1",message="at most one shard may have keepLeases"
	Shards []Shard `json:"shards"`
	// DefaultShard takes all that no rule matches, new namespaces included.
	// +kubebuilder:validation:MaxLength=63
	DefaultShard string `json:"defaultShard"`
	// Rules are tried in order. The first that matches a unit's lead, and whose shard accepts it, wins.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.name == b.name))",message="give each rule a name of its own"
	Rules []Rule `json:"rules,omitempty"`
	// Preset names built-in operator descriptions. What is written here adds to them.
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

// Shard is one operator version or replica group.
type Shard struct {
	// Name is what a proxy's --shard flag names.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// KeepLeases keeps the lease names that the operator had before Shardgate. At most one shard has it.
	KeepLeases bool `json:"keepLeases,omitempty"`
	// Accepts is a semver range. The shard is never given a unit whose version is outside it.
	// +kubebuilder:validation:MaxLength=256
	Accepts string `json:"accepts,omitempty"`
	// Images are globs for the image of the operator's container. A Pod of spec.pods joins the first shard that has
	// a matching glob, and is refused if there is none. A Pod with the label shardgate.dev/shard joins that shard instead.
	// In a glob, * stands for any text, slashes included. An image that has both a tag and a digest matches by either.
	Images *ImageGlobs `json:"images,omitempty"`
}

// Rule sends the units that it matches to exactly one of shard, spread and hold.
//
// +kubebuilder:validation:XValidation:rule="(has(self.shard) ? 1 : 0) + (has(self.spread) ? 1 : 0) + (has(self.hold) && self.hold ? 1 : 0) == 1",message="a rule needs exactly one of shard, spread and hold"
type Rule struct {
	// Name identifies the rule in reasons and plans.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Match selects units. An empty one selects all.
	// +optional
	Match Match `json:"match,omitzero"`
	// Shard takes every matched unit.
	// +kubebuilder:validation:MaxLength=63
	Shard string `json:"shard,omitempty"`
	// Spread divides the matched units by weight. A change of weights moves only what it must.
	// +kubebuilder:validation:MaxProperties=32
	// +kubebuilder:validation:XValidation:rule="self.all(name, self[name] >= 0) && self.exists(name, self[name] > 0)",message="weights may not be negative, and one must be above 0"
	Spread map[string]int32 `json:"spread,omitempty"`
	// Hold gives the matched units to no shard.
	Hold bool `json:"hold,omitempty"`
}

// Match holds for a unit's lead when all of its fields do.
type Match struct {
	// Namespaces are globs, one of which must match the lead's namespace.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=4096
	Namespaces []string `json:"namespaces,omitempty"`
	// Names are globs, one of which must match the lead's name.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=4096
	Names []string `json:"names,omitempty"`
	// Kinds must include the lead's kind.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=128
	Kinds []string `json:"kinds,omitempty"`
	// NamespaceSelector selects by the labels of the lead's namespace.
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// ObjectSelector selects by the lead's labels.
	ObjectSelector *metav1.LabelSelector `json:"objectSelector,omitempty"`
	// Version is a semver range. It never holds for a new root, which has no version.
	// +kubebuilder:validation:MaxLength=256
	Version string `json:"version,omitempty"`
	// Expression is CEL over the lead, called self.
	// +kubebuilder:validation:MaxLength=4096
	Expression string `json:"expression,omitempty"`
	// Percent is a stable share of units: raising it only adds units.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Percent *int32 `json:"percent,omitempty"`
}

// Versioning says where an operator records the version that manages a root.
type Versioning struct {
	// Annotation holds a root's version.
	// +kubebuilder:validation:MinLength=1
	Annotation string `json:"annotation"`
	// Unmarked gives a version to roots that predate the annotation.
	Unmarked *Unmarked `json:"unmarked,omitempty"`
}

// Unmarked tells an old root without the annotation from a new one.
type Unmarked struct {
	// WithChildren lists resources, such as pods. A root that has such children when first seen is old.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	WithChildren []string `json:"withChildren"`
	// Assume is the version of such a root.
	// +kubebuilder:validation:MinLength=1
	Assume string `json:"assume"`
}

// ShardRulesStatus reports how far the fleet is from the spec.
type ShardRulesStatus struct {
	// ObservedGeneration is the generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// LastHeartbeatTime is when the controller last found this status to be true. It does so every 10 seconds,
	// so an older time means that no controller is keeping the status up to date.
	LastHeartbeatTime *metav1.Time `json:"lastHeartbeatTime,omitempty"`
	// Conditions has Ready, which is true when every unit is in the shard that this generation gives it, and an operator
	// can write it there. With spec.pods it also has Injecting, which is true when the webhook selects those Pods.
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
	// Splits samples the objects that no shard may write, each with the way to mend it.
	Splits []string `json:"splits,omitempty"`
	// Adoption follows the leader leases of the shard that has keepLeases.
	Adoption *Adoption `json:"adoption,omitempty"`
	// Configuration is the last good configuration, which proxies follow.
	Configuration *Configuration `json:"configuration,omitempty"`
	// LastGoodSpec is the spec that Configuration came from. It places new roots while the spec is invalid.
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
	// Unwatched counts the shard's units that have a root where its operator does not watch.
	Unwatched int32 `json:"unwatched,omitempty"`
	// NoClientSince is set while the shard has live proxies, and no client lists or watches roots through any of them.
	// Its operator is then starting, is down, or goes around its proxy.
	NoClientSince *metav1.Time `json:"noClientSince,omitempty"`
}
