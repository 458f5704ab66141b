package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Operator describes which objects an operator manages, and how they belong together. Each preset is an Operator.
type Operator struct {
	// Roots are the kinds that the operator reconciles. When a unit has roots of several kinds, the order of this list
	// helps to choose its lead.
	// +kubebuilder:validation:MaxItems=128
	Roots []Root `json:"roots,omitempty"`
	// Leases are the names of the operator's leader leases. Each shard gets its own copy of each, so that every version
	// can lead at once. Write configmaps/NAME or endpoints/NAME for a lock that is kept in such an object.
	// +kubebuilder:validation:MaxItems=32
	Leases []string `json:"leases,omitempty"`
	// Singletons are objects that every version of the operator rewrites, such as a webhook's certificate. Only the
	// default shard's writes to them are stored. Any other shard reads its own writes back from its proxy.
	// +kubebuilder:validation:MaxItems=128
	Singletons []Singleton `json:"singletons,omitempty"`
	// ConfigMaps are those in its own namespace from which the operator reads its configuration through the API, and
	// which it does not write. The copy that `shardgate upgrade begin` makes sees them as they were at that time.
	// +kubebuilder:validation:MaxItems=32
	ConfigMaps []ConfigMapSelector `json:"configMaps,omitempty"`
	// Owners are kinds that stand between a root and its children in a chain of ownerReferences. The built-in workloads
	// and Services are always followed, and need not be listed.
	// +kubebuilder:validation:MaxItems=128
	Owners []GroupKind `json:"owners,omitempty"`
	// Children says whether a shard can read the children of other shards' roots. It can never write them. Default:
	// Hidden.
	Children ChildVisibility `json:"children,omitempty"`
	// Handover says how a unit is taken from an operator. With Live it gets a DELETED event for each of the unit's objects.
	// With Restart it is restarted instead, and is never told that an object which exists is gone. Default: Live, or the
	// preset's value.
	Handover HandoverMode `json:"handover,omitempty"`
	// Settle gives an operator time to cache the children of a unit that moves to it. The proxy waits this long after
	// the operator has read the children, and only then shows it the roots and lets it write. At most 10m. Default: 1s,
	// or the preset's value.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) <= duration('10m')",message="write a duration of at most 10m, such as 500ms or 2s"
	Settle *metav1.Duration `json:"settle,omitempty"`
	// Webhook describes the operator's webhook server, for the Pods of spec.pods. Its fields replace those of the presets.
	// +optional
	Webhook WebhookServer `json:"webhook,omitzero"`
}

// GroupKind names a kind, in any of its API versions.
type GroupKind struct {
	// Group is the API group, such as apps. It is empty for the core group.
	Group string `json:"group,omitempty"`
	// Kind is the name of the kind, such as Elasticsearch.
	// +required
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`
}

// Root describes a kind that the operator reconciles. The controller reads it in the API server's preferred version.
type Root struct {
	GroupKind `json:",inline"`
	// Optional lets the ShardRules be Ready while the kind is not installed. A preset's kinds are always optional.
	Optional bool `json:"optional,omitempty"`
	// Passive says that the operator does not watch this kind, and reads it only on behalf of another root of the unit.
	// Such a root moves with its unit, and nothing waits for the operator to watch or to read it.
	Passive bool `json:"passive,omitempty"`
	// ChildLabels are the labels with which the operator marks an object as belonging to a root of this kind. Objects
	// that an ownerReference links to the root need none.
	ChildLabels []ChildLabel `json:"childLabels,omitempty"`
	// References are the fields in which a root of this kind names another root. The two then always share a shard.
	References []Reference `json:"references,omitempty"`
	// GroupBy is a dotted field path, such as spec.clusterName. Roots of one namespace that have the same value there
	// always share a shard, whatever their kinds.
	GroupBy string `json:"groupBy,omitempty"`
	// Healthy is a CEL condition over the root, which is called self. A root is unhealthy if the condition is false or
	// cannot be evaluated. By default a root is healthy if its Ready condition is true for its current generation, going
	// by the observedGeneration of the condition, or else by that of the status if there is one.
	// +kubebuilder:validation:MaxLength=4096
	Healthy string `json:"healthy,omitempty"`
	// Busy is a CEL condition over the root, which is called self. While it is true of a root, or cannot be evaluated, only
	// a pin moves the root's unit to another shard. Default: a root is never busy.
	// +kubebuilder:validation:MaxLength=4096
	Busy string `json:"busy,omitempty"`
}

// HandoverMode says how a unit is taken from an operator.
//
// +kubebuilder:validation:Enum=Live;Restart
type HandoverMode string

const (
	// HandoverLive tells the running operator that the unit's objects are deleted.
	HandoverLive HandoverMode = "Live"
	// HandoverRestart restarts the operator between the drain and the grant.
	HandoverRestart HandoverMode = "Restart"
)

// ChildLabel describes a label that makes an object the child of a root.
type ChildLabel struct {
	// Name is the key of the label whose value is the root's name.
	// +required
	Name string `json:"name"`
	// Namespace is the key of the label whose value is the root's namespace. Default: the root is in the child's
	// namespace.
	Namespace string `json:"namespace,omitempty"`
	// When lists other labels that an object must have to count as a child. Use it if objects that the operator does not
	// manage can carry the label too.
	When map[string]string `json:"when,omitempty"`
}

// Reference is a field of a root that names another root.
type Reference struct {
	// Path is a dotted field path, such as spec.clusterRef. It leads to a name, or to an object that has a name and may
	// have a namespace. If it passes through a list, every item is followed.
	// +required
	// +kubebuilder:validation:MinLength=1
	Path string `json:"path"`
	// Kind is the kind of the root that the field names. It must be a root kind.
	// +required
	Kind string `json:"kind"`
	// Group is the API group of that kind. It is needed only if two root kinds have the same name.
	Group string `json:"group,omitempty"`
}

// Singleton names an object that all shards see, and that only the default shard may change.
type Singleton struct {
	// Group is the API group. It is empty for the core group.
	Group string `json:"group,omitempty"`
	// Resource is the plural resource name, such as configmaps.
	// +required
	Resource string `json:"resource"`
	// Namespace limits the entry to one namespace. Default: every namespace.
	Namespace string `json:"namespace,omitempty"`
	// Name is the object's name.
	// +required
	Name string `json:"name"`
}

// ChildVisibility says whether a shard can read the children of other shards' roots.
//
// +kubebuilder:validation:Enum=Hidden;Visible
type ChildVisibility string

const (
	// ChildrenHidden leaves them out of lists and watches, and answers a get with 404.
	ChildrenHidden ChildVisibility = "Hidden"
	// ChildrenVisible lets every shard read them.
	ChildrenVisible ChildVisibility = "Visible"
)
