package visibility

import (
	"context"
	"fmt"
	"slices"
	"time"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// ErrTooDeep is returned for an object whose chain of owners is past the limit.
var ErrTooDeep = apierrors.NewInternalError(
	fmt.Errorf("shardgate: the object's chain of owners is more than %d long, so its shard is unknown", ownership.MaxDepth))

// Sight is how the shard sees one object.
type Sight struct {
	// Chain has every owner and root on which the rest depends.
	Chain []assignments.Ref
	// Visible is the answer of the assignments.
	Visible bool
	// Waits asks watches to keep to what they last said, because something else must go first.
	Waits bool
	// Split says that the object's roots are in several shards.
	Split bool
}

// Look judges an object for reading. It believes that a root or an owner is absent only from a read begun after since.
func (g *Graph) Look(ctx context.Context, subject Subject, since time.Time) (Sight, error) {
	if subject.Root {
		standing := g.assignments.Standing(subject.Links[0])
		return Sight{Chain: subject.Links, Visible: standing.Ours && !standing.RootWaits && standing.UID == subject.UID}, nil
	}
	chain, err := g.walk(ctx, subject.Links, freshness{absent: since})
	sight := Sight{Chain: chain}
	if err != nil {
		return sight, err
	}
	var first *assignments.Standing
	rooted := false
	for _, ref := range chain {
		if !g.IsRoot(ref.Value().GroupKind) {
			continue
		}
		standing := g.assignments.Standing(ref)
		if !standing.Assigned {
			root, err := g.unassignedRoot(ctx, ref, freshness{absent: since})
			if err != nil {
				return sight, err
			}
			rooted = rooted || root.exists
			continue
		}
		rooted = true
		sight.Visible = sight.Visible || standing.Ours || g.ShowsChildren() && standing.Shard != ""
		sight.Waits = sight.Waits || standing.ChildrenWait
		if first == nil {
			first = &standing
		} else if Apart(*first, standing) {
			sight.Split = true
		}
	}
	sight.Visible = sight.Visible || !rooted
	return sight, nil
}

// Apart says whether two roots rest in different shards, as opposed to being on their way together.
func Apart(a, b assignments.Standing) bool {
	together := a.Unit != nil && b.Unit != nil && a.Unit.Digest == b.Unit.Digest
	return a.Assigned && b.Assigned && !a.Draining && !b.Draining && a.Shard != b.Shard && !together
}

// Roots returns the roots that links lead to, for judging a write. Owners that no watch covers are read live.
func (g *Graph) Roots(ctx context.Context, from []assignments.Ref) ([]assignments.Ref, error) {
	now := time.Now()
	chain, err := g.walk(ctx, from, freshness{present: now, absent: now})
	return g.RootsOf(chain), err
}

// RootsOf drops the owners from a chain.
func (g *Graph) RootsOf(chain []assignments.Ref) []assignments.Ref {
	return slices.DeleteFunc(slices.Clone(chain), func(ref assignments.Ref) bool { return !g.IsRoot(ref.Value().GroupKind) })
}

// walk follows links breadth first. It visits nothing twice, so a cycle of owners simply ends.
func (g *Graph) walk(ctx context.Context, from []assignments.Ref, fresh freshness) ([]assignments.Ref, error) {
	chain := from[:0:0]
	visit := func(ref assignments.Ref) bool {
		switch {
		case slices.Contains(chain, ref):
			return false
		case len(chain) < len(from) && from[len(chain)] == ref && slices.Equal(chain, from[:len(chain)]):
			chain = from[: len(chain)+1 : len(chain)+1] // most chains are just the links: share their memory
		default:
			chain = append(chain, ref)
		}
		return true
	}
	for depth, level := 0, from; len(level) > 0; depth++ {
		var next []assignments.Ref
		for _, ref := range level {
			target := ref.Value()
			kind, installed, err := g.kinds.ofKind(ctx, target.GroupKind, time.Now().Add(-recheckEvery))
			if err != nil {
				return chain, err
			}
			if !kind.namespaced {
				if !installed { // its scope is unknown, so a change under either name must be noticed
					visit(ref)
				}
				target.Namespace = ""
				ref = unique.Make(target)
			}
			if !visit(ref) || !installed || g.IsRoot(target.GroupKind) {
				continue
			}
			if depth == ownership.MaxDepth {
				return chain, ErrTooDeep
			}
			owner, err := g.owner(ctx, ref, kind, fresh)
			if err != nil {
				return chain, err
			}
			next = append(next, owner.links...)
		}
		level = next
	}
	return chain, nil
}

// NewSplit describes an object whose roots are apart.
func NewSplit(resource schema.GroupResource, namespace, name string, roots []assignments.Ref) proxylease.Split {
	split := proxylease.Split{Resource: resource.String(), Namespace: namespace, Name: name}
	for _, ref := range roots {
		split.Roots = append(split.Roots, ref.Value())
	}
	return split
}
