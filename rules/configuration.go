package rules

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Configuration is all that a proxy knows of a ShardRules. Only the controller writes it.
type Configuration struct {
	// Revision differs whenever another field does, also between two ShardRules of one name.
	Revision string `json:"revision"`
	// Draining shuts every fence of every shard. It precedes each change of Links or DefaultShard.
	Draining bool `json:"draining,omitempty"`
	// Links says what belongs to what.
	Links Links `json:"links"`
	// Shards names the shards. A removed one stays until it is empty.
	Shards []string `json:"shards"`
	// DefaultShard writes singletons, and orphans that have no last shard.
	DefaultShard string `json:"defaultShard"`
	// KeepLeases names the shard, if any, whose leases are not renamed.
	KeepLeases string `json:"keepLeases,omitempty"`
	// Leases are the names of the operator's leader leases.
	Leases []string `json:"leases,omitempty"`
	// Singletons are written by the default shard alone.
	Singletons []Singleton `json:"singletons,omitempty"`
	// Settle is the wait between the operator reading a unit's children and being shown its roots.
	Settle metav1.Duration `json:"settle"`
}

// Links is the part of a configuration that decides which roots an object belongs to, and who sees it.
type Links struct {
	// Roots are all root kinds, installed or not, so that a kind is filtered from its first object on.
	Roots []RootLinks `json:"roots"`
	// Owners are the kinds that links pass through, besides the built-in ones.
	Owners []GroupKind `json:"owners,omitempty"`
	// Children says whether other shards' children can be read.
	Children ChildVisibility `json:"children,omitempty"`
}

// RootLinks is a root kind with the labels that link to it.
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
