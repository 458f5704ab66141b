package doctor

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/learn"
	"shardgate.dev/shardgate/rules"
)

// checkDescription compares the rules with what the live objects show. Its findings are inferred, so they only warn.
func (e *examination) checkDescription(ctx context.Context, r *rules.ShardRules) {
	if _, err := r.Spec.Compile(); err != nil {
		return // checkRules has reported it.
	}
	var assignments rules.ShardAssignmentList
	listErr := e.client.List(ctx, &assignments, client.MatchingLabels{rules.RulesLabel: r.Name})
	leads := map[rules.RootReference]rules.RootReference{}
	for _, a := range assignments.Items {
		if leads[a.Spec.Root] = a.Spec.Root; a.Spec.Unit != nil {
			leads[a.Spec.Root] = a.Spec.Unit.Lead
		}
	}
	gaps, doubts, err := learn.Review(ctx, e.client, &r.Spec, leads)
	if err := errors.Join(listErr, err); err != nil {
		e.unchecked("description", "the description in "+r.Name, err)
		return
	}
	for _, gap := range gaps {
		e.add("description", Warning, "if that is so, "+gap.Remedy+" in ShardRules "+r.Name, "%s", gap.Message)
	}
	for _, doubt := range doubts {
		e.add("description", Warning, "run doctor again, as a cluster administrator", "%s", doubt)
	}
	if len(gaps)+len(doubts) == 0 {
		e.add("description", OK, "", "no object that seems to be a unit's counts as shared in %s", r.Name)
	}
}
