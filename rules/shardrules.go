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
	// Preset names built-in descriptions of operators, such as eck. The fields beside it add to the presets,
	// and replace their healthy, groupBy, children and settle.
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
}

// Rule places the units that it matches. It has exactly one of shard, spread and hold.
//
// +kubebuilder:validation:XValidation:rule="(has(self.shard) ? 1 : 0) + (has(self.spread) ? 1 : 0) + (has(self.hold) && self.hold ? 1 : 0) == 1",message="a rule needs exactly one of shard, spread and hold"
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

// ShardRulesStatus reports how far the fleet is from the spec.
type ShardRulesStatus struct {
	// ObservedGeneration is the generation of the spec that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// LastHeartbeatTime is when the controller last found this status to be true. It does so every 10 seconds.
	// After 30 seconds without that, the status is stale.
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
	// Splits names up to 10 objects that link to roots in different shards, and that no shard may therefore write.
	// Each comes with its remedy.
	Splits []string `json:"splits,omitempty"`
	// Adoption shows whether the shard with keepLeases has taken over from the operator's Pod that had no proxy.
	Adoption *Adoption `json:"adoption,omitempty"`
	// Configuration is what proxies follow. It comes from the last valid spec.
	Configuration *Configuration `json:"configuration,omitempty"`
	// LastGoodSpec is the spec that Configuration came from. It places new roots and Pods while the spec is invalid.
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
}
