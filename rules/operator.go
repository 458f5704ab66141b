package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Operator describes how an operator works. A preset is one of these.
type Operator struct {
	// Roots are the kinds that the operator reconciles. An earlier kind leads a unit before a later one.
	// +kubebuilder:validation:MaxItems=128
	Roots []Root `json:"roots,omitempty"`
	// Leases are the names of the operator's leader leases. Each shard gets its own copy.
	// Write configmaps/NAME or endpoints/NAME for a lock that is kept in such an object.
	// +kubebuilder:validation:MaxItems=32
	Leases []string `json:"leases,omitempty"`
	// Singletons are objects that every version rewrites. Only the default shard's writes are stored.
	// Another shard reads its own writes back from its proxy.
	// +kubebuilder:validation:MaxItems=128
	Singletons []Singleton `json:"singletons,omitempty"`
	// Owners are kinds that links pass through, besides the built-in workloads and Services.
	// +kubebuilder:validation:MaxItems=128
	Owners []GroupKind `json:"owners,omitempty"`
	// Children says whether other shards' children can be read. They can never be written. Default: Hidden.
	Children ChildVisibility `json:"children,omitempty"`
	// Settle is how long a shard waits between its operator reading the children of a unit that it gains
	// and being shown the roots. Default: 1s.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) <= duration('10m')",message="write a duration of at most 10m, such as 500ms or 2s"
	Settle *metav1.Duration `json:"settle,omitempty"`
}

// GroupKind names a kind in any of its versions.
type GroupKind struct {
	// Group is the API group, empty for the core group.
	Group string `json:"group,omitempty"`
	// Kind is the kind, such as Elasticsearch.
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`
}

// Root is a kind that the operator reconciles.
type Root struct {
	GroupKind `json:",inline"`
	// Optional skips the kind without complaint until it is installed. Kinds from a preset always are.
	Optional bool `json:"optional,omitempty"`
	// ChildLabels are labels whose value is the name of a root of this kind.
	ChildLabels []ChildLabel `json:"childLabels,omitempty"`
	// References are fields that name other roots, which must stay in the same shard.
	References []Reference `json:"references,omitempty"`
	// GroupBy is a field path. Roots of one namespace with equal values stay together.
	GroupBy string `json:"groupBy,omitempty"`
	// Healthy is CEL over self. Default: a true Ready condition, at the current generation.
	// +kubebuilder:validation:MaxLength=4096
	Healthy string `json:"healthy,omitempty"`
}

// ChildLabel links the objects that carry it to a root.
type ChildLabel struct {
	// Name is the key of the label that holds the root's name.
	Name string `json:"name"`
	// Namespace is the key of the label that holds the root's namespace. Default: the child's own namespace.
	Namespace string `json:"namespace,omitempty"`
	// When lists labels that the child must also have.
	When map[string]string `json:"when,omitempty"`
}

// Reference is a field of a root that names another root.
type Reference struct {
	// Path leads to a name, or to an object with name and namespace. Lists on the way are flattened.
	// +kubebuilder:validation:MinLength=1
	Path string `json:"path"`
	// Kind is the root kind referred to.
	Kind string `json:"kind"`
	// Group is that kind's group, needed only when two root kinds share a name.
	Group string `json:"group,omitempty"`
}

// Singleton is an object of which there is one for all shards.
type Singleton struct {
	// Group is the API group, empty for the core group.
	Group string `json:"group,omitempty"`
	// Resource is the plural resource name, such as configmaps.
	Resource string `json:"resource"`
	// Namespace narrows the entry to one namespace. Default: any.
	Namespace string `json:"namespace,omitempty"`
	// Name is the object's name.
	Name string `json:"name"`
}

// ChildVisibility says whether a shard can read other shards' children.
//
// +kubebuilder:validation:Enum=Hidden;Visible
type ChildVisibility string

// The values of ChildVisibility.
const (
	ChildrenHidden  ChildVisibility = "Hidden"
	ChildrenVisible ChildVisibility = "Visible"
)
