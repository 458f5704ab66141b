package rules

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Configuration is the part of a ShardRules that proxies follow. The controller derives it from the last valid spec, and
// proxies never read the spec itself.
type Configuration struct {
	// Revision identifies this configuration. It differs whenever another field does, even between two ShardRules that
	// have had the same name.
	Revision string `json:"revision"`
	// Draining tells the proxies of every shard to refuse writes. The controller sets it before it changes links or
	// defaultShard, so that two proxies never write by different configurations.
	Draining bool `json:"draining,omitempty"`
	// Links says how to find the roots that an object belongs to.
	Links Links `json:"links"`
	// Shards names the shards. A shard that was removed from the spec stays here until it has no units.
	Shards []string `json:"shards"`
	// DefaultShard is the shard that may write singletons, and orphans whose root has no assignment any more.
	DefaultShard string `json:"defaultShard"`
	// KeepLeases names the shard, if any, whose leader leases are not renamed.
	KeepLeases string `json:"keepLeases,omitempty"`
	// Leases are the names of the operator's leader leases.
	Leases []string `json:"leases,omitempty"`
	// Singletons are the objects that only the default shard may change.
	Singletons []Singleton `json:"singletons,omitempty"`
	// Settle is how long a proxy waits between its operator reading a unit's children and being shown the unit's roots.
	Settle metav1.Duration `json:"settle"`
	// Handover is Restart, or empty for Live.
	Handover HandoverMode `json:"handover,omitempty"`
	// Limits has the limits of each shard that has any, under the shard's name.
	// +kubebuilder:validation:MaxProperties=64
	Limits map[string]ShardLimits `json:"limits,omitempty"`
}

// Links is the part of a configuration that decides which roots an object belongs to, and so which shard sees it.
type Links struct {
	// Roots lists every root kind, even one that is not installed yet, so that the very first object of that kind is
	// filtered.
	Roots []RootLinks `json:"roots"`
	// Owners are the kinds whose ownerReferences are followed, besides the built-in workloads and Services.
	Owners []GroupKind `json:"owners,omitempty"`
	// Children says whether a shard can read the children of other shards' roots.
	Children ChildVisibility `json:"children,omitempty"`
}

// RootLinks is a root kind, with the labels that link an object to a root of that kind.
type RootLinks struct {
	GroupKind `json:",inline"`
	// ChildLabels are labels whose value is the name of a root of this kind.
	ChildLabels []ChildLabel `json:"childLabels,omitempty"`
}

// ShardLease returns the name under which a shard's copy of a leader lease is stored,
// unless the shard keeps its leases.
func ShardLease(lease, shard string) string {
	return lease + "-" + shard
}

// ParseLease returns the object that an entry of Operator.Leases names. A plain name is a Lease. The forms
// configmaps/NAME and endpoints/NAME are for older operators, which keep their leader lock in such an object.
func ParseLease(entry string) (resource schema.GroupResource, name string) {
	if prefix, name, found := strings.Cut(entry, "/"); found && (prefix == "configmaps" || prefix == "endpoints") {
		return schema.GroupResource{Resource: prefix}, name
	}
	return schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}, entry
}
