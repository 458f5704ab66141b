package fleet

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Unit says where a unit is, and how it fares. It goes by the name of its lead.
type Unit struct {
	rules.RootReference `json:",inline"`
	// Rules names the ShardRules that the unit belongs to.
	Rules string `json:"rules"`
	// OtherRoots are the unit's roots besides the lead.
	OtherRoots []rules.RootReference `json:"otherRoots,omitempty"`
	// Shard has the unit, or is giving it up if Draining is true. It is empty if the unit is held or not assigned yet.
	Shard    string `json:"shard"`
	Draining bool   `json:"draining,omitempty"`
	// Since is when the unit came to the shard, or was held. It is absent until the unit is assigned.
	Since *metav1.Time `json:"since,omitempty"`
	// Reason says why the unit is in that shard, or where it is going.
	Reason string `json:"reason"`
	// Pinned says that a pin names one of the unit's roots.
	Pinned  bool `json:"pinned,omitempty"`
	Healthy bool `json:"healthy"`
	// Symptom says what makes the unit unhealthy.
	Symptom string `json:"symptom,omitempty"`
}

// InNamespace says whether the unit has a root in a namespace.
func (u Unit) InNamespace(namespace string) bool {
	return u.Namespace == namespace || slices.ContainsFunc(u.OtherRoots, func(root rules.RootReference) bool { return root.Namespace == namespace })
}

// List returns every unit, in the order of namespace, kind and name.
func (f *Fleet) List() []Unit {
	var list []Unit
	for _, judged := range f.Snapshot(f.chain.Override).Units {
		list = append(list, f.describe(judged))
	}
	slices.SortFunc(list, func(a, b Unit) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return list
}

func (f *Fleet) describe(judged units.Unit) Unit {
	members := f.Roots.Unit(judged.Lead)
	unit := Unit{
		RootReference: judged.Lead, Rules: f.Name, OtherRoots: judged.Roots[1:], Reason: "the controller has not assigned it yet",
		Pinned: len(f.Policy.PinsOn(judged.Roots...)) > 0, Healthy: judged.Healthy, Symptom: symptom(f.Policy, members),
	}
	if i := slices.IndexFunc(members, units.Member.Assigned); i >= 0 {
		assignment := members[i].Assignment
		unit.Shard, unit.Draining, unit.Reason = assignment.Spec.Shard, assignment.Spec.Draining, assignment.Spec.Reason
		unit.Since = &metav1.Time{Time: assignment.InShardSince()}
	}
	return unit
}
