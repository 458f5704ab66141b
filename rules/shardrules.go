package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ShardRules divides the objects of one operator, or of several chained ones, between shards.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,path=shardrules,singular=shardrules,categories=shardgate
// +kubebuilder:subresource:status
type ShardRules struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ShardRulesSpec   `json:"spec"`
	Status ShardRulesStatus `json:"status,omitempty"`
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
type ShardRulesSpec struct {
	// Shards are the operator versions that share the fleet.
	Shards []Shard `json:"shards"`
	// DefaultShard takes all that no rule matches, new namespaces included.
	DefaultShard string `json:"defaultShard"`
	// Rules are tried in order. The first that matches a unit's lead, and whose shard accepts it, wins.
	Rules []Rule `json:"rules,omitempty"`
	// Preset names built-in operator descriptions. What is written here adds to them.
	Preset []string `json:"preset,omitempty"`

	Operator `json:",inline"`

	// Versioning turns on routing by the version that an operator records on its roots.
	Versioning *Versioning `json:"versioning,omitempty"`
}

// Shard is one operator version or replica group.
type Shard struct {
	// Name is what a proxy's --shard flag names.
	Name string `json:"name"`
	// KeepLeases keeps the lease names that the operator had before Shardgate. At most one shard has it.
	KeepLeases bool `json:"keepLeases,omitempty"`
	// Accepts is a semver range. The shard is never given a unit whose version is outside it.
	Accepts string `json:"accepts,omitempty"`
}

// Rule sends the units that it matches to exactly one of shard, spread and hold.
type Rule struct {
	// Name identifies the rule in reasons and plans.
	Name string `json:"name"`
	// Match selects units. An empty one selects all.
	Match Match `json:"match,omitempty"`
	// Shard takes every matched unit.
	Shard string `json:"shard,omitempty"`
	// Spread divides the matched units by weight. A change of weights moves only what it must.
	Spread map[string]int32 `json:"spread,omitempty"`
	// Hold gives the matched units to no shard.
	Hold bool `json:"hold,omitempty"`
}

// Match holds for a unit's lead when all of its fields do.
type Match struct {
	// Namespaces are globs, one of which must match the lead's namespace.
	Namespaces []string `json:"namespaces,omitempty"`
	// Names are globs, one of which must match the lead's name.
	Names []string `json:"names,omitempty"`
	// Kinds must include the lead's kind.
	Kinds []string `json:"kinds,omitempty"`
	// NamespaceSelector selects by the labels of the lead's namespace.
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// ObjectSelector selects by the lead's labels.
	ObjectSelector *metav1.LabelSelector `json:"objectSelector,omitempty"`
	// Version is a semver range. It never holds for a new root, which has no version.
	Version string `json:"version,omitempty"`
	// Expression is CEL over the lead, called self.
	Expression string `json:"expression,omitempty"`
	// Percent is a stable share of units: raising it only adds units.
	Percent *int32 `json:"percent,omitempty"`
}

// Versioning says where an operator records the version that manages a root.
type Versioning struct {
	// Annotation holds a root's version.
	Annotation string `json:"annotation"`
	// Unmarked gives a version to roots that predate the annotation.
	Unmarked *Unmarked `json:"unmarked,omitempty"`
}

// Unmarked tells an old root without the annotation from a new one.
type Unmarked struct {
	// WithChildren lists resources, such as pods. A root that has such children when first seen is old.
	WithChildren []string `json:"withChildren"`
	// Assume is the version of such a root.
	Assume string `json:"assume"`
}

// ShardRulesStatus reports how far the fleet is from the spec.
type ShardRulesStatus struct {
	// ObservedGeneration is the generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions has Ready, true when every unit is where this generation puts it.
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
	// Configuration is the last good configuration, which proxies follow.
	Configuration *Configuration `json:"configuration,omitempty"`
}

// ShardStatus is one shard's share of the fleet.
type ShardStatus struct {
	// Name is the shard's name.
	Name string `json:"name"`
	// Units counts the units that the shard has.
	Units int32 `json:"units"`
	// LiveProxies counts the proxies that serve the shard.
	LiveProxies int32 `json:"liveProxies"`
}
