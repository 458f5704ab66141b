package cluster

import (
	"context"
	"errors"
	"slices"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Chain is the links that lead from an object, through its owners, to a root. The root need not exist.
type Chain []ownership.Link

// Root returns the end of the chain.
func (c Chain) Root() rules.RootReference { return c[len(c)-1].Target }

// Tracer follows links through owners with live reads. It never reads an owner or a kind
// twice, so make a new one for each batch of questions. It is not safe for concurrent use.
type Tracer struct {
	cluster   *Cluster
	table     *ownership.Table
	resources map[rules.GroupKind]*kinds.Resource // nil for a kind that is not installed
	owners    map[rules.RootReference][]ownership.Link
}

// Tracer returns a tracer that has read nothing yet.
func (c *Cluster) Tracer(table *ownership.Table) *Tracer {
	return &Tracer{cluster: c, table: table, resources: map[rules.GroupKind]*kinds.Resource{}, owners: map[rules.RootReference][]ownership.Link{}}
}

// Scope implements ownership.Reader.
func (t *Tracer) Scope(ctx context.Context, kind rules.GroupKind) (installed, namespaced bool, err error) {
	resource, known := t.resources[kind]
	if !known {
		found, err := t.cluster.Find(ctx, kind)
		if err == nil {
			resource = &found
		} else if !errors.Is(err, kinds.ErrNotInstalled) {
			return false, false, err
		}
		t.resources[kind] = resource
	}
	return resource != nil, resource != nil && resource.Namespaced, nil
}

// Links implements ownership.Reader. Scope must have found the owner's kind installed.
func (t *Tracer) Links(ctx context.Context, ref ownership.Ref) ([]ownership.Ref, error) {
	owner := ref.Value()
	links, known := t.owners[owner]
	if !known {
		object, err := t.cluster.Metadata(ctx, *t.resources[owner.GroupKind], owner.Namespace, owner.Name)
		if err != nil {
			return nil, err
		}
		if object != nil {
			links = t.table.Append(nil, ownership.ObjectOf(object))
		}
		t.owners[owner] = links
	}
	return ownership.Targets(links), nil
}

// Chains returns the shortest chain to each root that these links lead to.
func (t *Tracer) Chains(ctx context.Context, first []ownership.Link) ([]Chain, error) {
	reached, err := ownership.Walk(ctx, t.table, t, ownership.Targets(first))
	if err != nil {
		return nil, Remedy(err)
	}
	// The walk is breadth first, so in its order the first chain that arrives at a target is a shortest one.
	chainTo := map[rules.RootReference]Chain{}
	extend := func(chain Chain, links []ownership.Link) {
		for _, link := range links {
			if resource := t.resources[link.Target.GroupKind]; resource != nil && !resource.Namespaced {
				link.Target.Namespace = ""
			}
			if chainTo[link.Target] == nil {
				chainTo[link.Target] = append(slices.Clone(chain), link)
			}
		}
	}
	extend(nil, first)
	var chains []Chain
	for _, ref := range reached {
		target := ref.Value()
		if chain := chainTo[target]; !t.table.IsRoot(target.GroupKind) {
			extend(chain, t.owners[target])
		} else if chain != nil {
			chains = append(chains, chain)
		}
	}
	return chains, nil
}

// Answer looks up what the roots' own content does not tell: where their owners lead (Traced),
// and whether they are old or new (Finding). It skips the members that already have those answers.
func (t *Tracer) Answer(ctx context.Context, policy *rules.Policy, members []units.Member) {
	var unsearched []rules.RootReference
	for _, member := range members {
		if member.Untraced() {
			chains, err := t.Chains(ctx, member.Owners)
			member.Traced = &units.Traced{Err: err}
			for _, chain := range chains {
				member.Traced.Roots = append(member.Traced.Roots, chain.Root())
			}
			// A root whose owners cannot be read stays in the unit that it was in.
			if err != nil && member.Assigned() && member.Assignment.Spec.Unit != nil {
				member.Traced.Roots = []rules.RootReference{member.Assignment.Spec.Unit.Lead}
			}
		}
		if member.Unsearched(policy) {
			unsearched = append(unsearched, member.Ref)
		}
	}
	if len(unsearched) == 0 {
		return
	}
	findings, err := t.searchChildren(ctx, policy, unsearched)
	for _, member := range members {
		if member.Unsearched(policy) {
			member.Finding, member.FindingError = findings[member.Ref], err
		}
	}
}
