package sharding

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/fleet"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// RefusedWrite stands for the writes to one object that a shard's proxy has lately refused with the same verb and reason.
type RefusedWrite struct {
	Shard string `json:"shard"`
	Verb  string `json:"verb"`
	// Object is the resource and the name, such as "secrets shop/orders".
	Object string `json:"object"`
	// Reason is the reason label of shardgate_fenced_writes_total.
	Reason string      `json:"reason"`
	Count  int         `json:"count"`
	Last   metav1.Time `json:"last"`
}

// addHistory adds what concerns the object's whole unit. That takes more permissions than the rest of the answer,
// so what cannot be read is named in Unknown and is no error.
func (x *Explanation) addHistory(ctx context.Context, c *cluster.Cluster, systemNamespace string, shardRules *rules.ShardRules) {
	note := func(what string, err error) {
		if err != nil {
			x.Unknown = append(x.Unknown, fmt.Sprintf("%s: %v", what, cluster.Remedy(err)))
		}
	}
	roots, err := x.unitRoots(ctx, c)
	note("the unit's other roots", err)
	for _, pin := range shardRules.Spec.Pins {
		if slices.ContainsFunc(roots, func(root rules.RootReference) bool { return fleet.Names(pin, root) }) {
			x.Pins = append(x.Pins, pin)
		}
	}
	for _, warning := range shardRules.Status.Warnings {
		if warning.Reason == rules.WarningLargeUnit && slices.ContainsFunc(roots, func(root rules.RootReference) bool { return root.String() == warning.Subject }) {
			x.Warnings = append(x.Warnings, warning.Message)
		}
	}
	note("refused writes", x.addRefusedWrites(ctx, c, systemNamespace, roots))
}

// unitRoots returns the roots of the object's unit or, if it has none, the roots that it links to.
func (x *Explanation) unitRoots(ctx context.Context, c *cluster.Cluster) (roots []rules.RootReference, err error) {
	for _, link := range x.Links {
		roots = append(roots, link.Root)
	}
	if x.Root != nil {
		roots = append(roots, *x.Root)
	}
	if x.assignment == nil || x.assignment.Unit == nil {
		return roots, nil
	}
	all, _, err := listwatch.List(ctx, c.Assignments(x.Rules), cluster.Whole[*rules.ShardAssignment])
	for _, assignment := range all {
		if unit := assignment.Spec.Unit; unit != nil && unit.Lead == *x.Lead && assignment.Spec.Deleted == nil {
			roots = append(roots, assignment.Spec.Root)
		}
		// The other roots of a large unit only refer to their lead's reason.
		if assignment.Spec.Root == *x.Lead && x.assignment.Unit.Size == 0 && x.Reason == x.assignment.Reason {
			x.Reason = assignment.Spec.Reason
		}
	}
	return roots, err
}

// addRefusedWrites also reads the Lease of a proxy that has died, since its last refusals may be the ones that matter.
func (x *Explanation) addRefusedWrites(ctx context.Context, c *cluster.Cluster, systemNamespace string, roots []rules.RootReference) error {
	all, _, err := listwatch.List(ctx, c.Leases(systemNamespace, x.Rules), proxies.Read)
	for _, proxy := range all {
		for _, refusal := range proxy.Report.Refusals {
			if slices.Contains(roots, refusal.Root) {
				x.Refused = append(x.Refused, RefusedWrite{proxy.Shard, refusal.Verb, refusal.Object.String(), refusal.Reason, refusal.Count, metav1.NewTime(refusal.Last)})
			}
		}
	}
	slices.SortStableFunc(x.Refused, func(a, b RefusedWrite) int { return b.Last.Compare(a.Last.Time) })
	return err
}
