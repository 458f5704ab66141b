package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Chain leads from an object, through its owners, to a root that may not exist.
type Chain []ownership.Link

// Root returns the end of the chain, with the namespace that it implies.
func (c Chain) Root() rules.RootReference { return c[len(c)-1].Target }

// Tracer follows links through owners. It reads each once, so it serves one batch of questions.
type Tracer struct {
	cluster   *Cluster
	table     *ownership.Table
	resources map[rules.GroupKind]Resource
	owners    map[rules.RootReference][]ownership.Link
}

// Tracer returns a tracer that has read nothing yet.
func (c *Cluster) Tracer(table *ownership.Table) *Tracer {
	return &Tracer{cluster: c, table: table, resources: map[rules.GroupKind]Resource{}, owners: map[rules.RootReference][]ownership.Link{}}
}

// Chains returns the shortest chain to each root that these links lead to.
func (t *Tracer) Chains(ctx context.Context, first []ownership.Link) ([]Chain, error) {
	var open, found []Chain
	seen := sets.New[rules.RootReference]()
	extend := func(chain Chain, next []ownership.Link) {
		for _, link := range next {
			if !seen.Has(link.Target) {
				seen.Insert(link.Target)
				open = append(open, append(slices.Clone(chain), link))
			}
		}
	}
	for extend(nil, first); len(open) > 0; open = open[1:] {
		chain := open[0]
		if t.table.IsRoot(chain.Root().GroupKind) {
			found = append(found, chain)
			continue
		}
		if len(chain) > ownership.MaxDepth {
			return nil, fmt.Errorf("the chain of owners is longer than %d", ownership.MaxDepth)
		}
		next, err := t.linksOf(ctx, chain.Root())
		if err != nil {
			return nil, Remedy(err)
		}
		extend(chain, next)
	}
	return found, nil
}

// Answer fills in the Traced and the Finding of those members that need one.
func (t *Tracer) Answer(ctx context.Context, policy *rules.Policy, members []units.Member) {
	var unsearched []rules.RootReference
	for _, member := range members {
		if member.Untraced() {
			chains, err := t.Chains(ctx, member.Owners)
			member.Traced = &units.Traced{Err: err}
			for _, chain := range chains {
				member.Traced.Roots = append(member.Traced.Roots, chain.Root())
			}
			// In doubt, it stays with the unit that it was in.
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
	findings, err := t.search(ctx, policy, unsearched)
	for _, member := range members {
		if member.Unsearched(policy) {
			member.Finding, member.FindingError = findings[member.Ref], err
		}
	}
}

func (t *Tracer) linksOf(ctx context.Context, owner rules.RootReference) ([]ownership.Link, error) {
	if known, ok := t.owners[owner]; ok {
		return known, nil
	}
	resource, ok := t.resources[owner.GroupKind]
	if !ok {
		var err error
		if resource, err = t.cluster.Find(ctx, owner.GroupKind); errors.Is(err, ErrNotInstalled) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		t.resources[owner.GroupKind] = resource
	}
	object, err := t.cluster.Metadata(ctx, resource, owner.Namespace, owner.Name)
	if err != nil {
		return nil, err
	}
	t.owners[owner] = nil
	if object != nil {
		t.owners[owner] = t.table.Append(nil, ownership.ObjectOf(object))
	}
	return t.owners[owner], nil
}
