package visibility

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
)

const (
	lookupTimeout = 10 * time.Second
	recheckEvery  = 2 * time.Second
	absenceKept   = time.Minute
)

// node is what was last learnt of an owner, or of a root that has no assignment.
type node struct {
	links  []assignments.Ref
	exists bool
	read   *time.Time // when the live read began; nil if a watch keeps the node current
}

// freshness says after when a live read must have begun for each of its two answers to be believed.
type freshness struct{ present, absent time.Time }

func (n node) isFresh(fresh freshness) bool {
	return n.read == nil || n.exists && n.read.After(fresh.present) || !n.exists && n.read.After(fresh.absent)
}

func lookupFailed(what string, err error) error {
	if apierrors.IsForbidden(err) {
		return apierrors.NewInternalError(fmt.Errorf("shardgate: the proxy may not read %s (%w): grant it the RBAC that `shardgate inject` writes", what, err))
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf("shardgate: looking up %s: %v", what, err))
}

// ReadRoot returns the UID of a root from a live read, or "" if there is no such root.
func (g *Graph) ReadRoot(ctx context.Context, ref assignments.Ref) (string, error) {
	root, err := g.read(ctx, ref)
	if root == nil {
		return "", err
	}
	return string(root.UID), nil
}

// read returns nil only for an object that is known to be absent.
func (g *Graph) read(ctx context.Context, ref assignments.Ref) (*metav1.PartialObjectMetadata, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	target, began := ref.Value(), time.Now()
	kind, installed, err := g.kinds.ofKind(ctx, target.GroupKind, began)
	if err != nil {
		return nil, err
	}
	if !installed && g.assignments.Standing(ref).Assigned {
		return nil, lookupFailed(target.String(), fmt.Errorf("the API server does not serve %s just now", target.Kind))
	}
	nameable := len(content.IsPathSegmentName(target.Name))+len(content.IsPathSegmentName(target.Namespace)) == 0
	if !installed || !nameable || kind.namespaced == (target.Namespace == "") {
		return nil, nil
	}
	object, err := g.client.Resource(kind.resource).Namespace(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		return object, nil
	case apirequest.IsAbsent(err, target.Name):
		return nil, nil
	case apierrors.IsNotFound(err): // this version is no longer served, which says nothing of the object
		if err := g.kinds.discover(ctx, target.Group); err != nil {
			return nil, err
		}
		if now, _, _ := g.kinds.ofKind(ctx, target.GroupKind, began); now != kind {
			return g.read(ctx, ref)
		}
	}
	return nil, lookupFailed(target.String(), err)
}

func (g *Graph) cached(ref assignments.Ref) (node, bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	found, known := g.nodes[ref]
	return found, known
}

func (g *Graph) unassignedRoot(ctx context.Context, ref assignments.Ref, fresh freshness) (node, error) {
	if root, known := g.cached(ref); known && root.isFresh(fresh) {
		return root, nil
	}
	return g.refresh(ctx, ref)
}

func (g *Graph) owner(ctx context.Context, ref assignments.Ref, kind served, fresh freshness) (node, error) {
	owner, known := g.cached(ref)
	if !known {
		if err := g.watchOwners(ctx, kind, ref.Value().Namespace); err != nil {
			return node{}, err
		}
		owner, known = g.cached(ref)
	}
	if known && owner.isFresh(fresh) {
		return owner, nil
	}
	return g.refresh(ctx, ref) // the watch, if there is one, may be behind the child's
}

func (g *Graph) refresh(ctx context.Context, ref assignments.Ref) (node, error) {
	found := node{read: new(time.Now())}
	object, err := g.read(ctx, ref)
	if err != nil {
		return found, err
	}
	if found.exists = object != nil; found.exists && !g.IsRoot(ref.Value().GroupKind) {
		found.links = g.Links(ownership.ObjectOf(object))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if old, known := g.nodes[ref]; known && (old.read == nil || old.read.After(*found.read)) {
		return old, nil
	}
	g.store(ref, found)
	return found, nil
}

func (g *Graph) store(ref assignments.Ref, next node) {
	old := g.nodes[ref]
	g.nodes[ref] = next
	if next.read == nil {
		delete(g.unwatched, ref)
	} else {
		g.unwatched[ref] = struct{}{}
	}
	if old.exists != next.exists || !slices.Equal(old.links, next.links) {
		g.changed(ref)
	}
}

// recheck polls what no watch reports: an owner that the proxy may only get, and a root
// that might be deleted before the controller ever assigns it.
func (g *Graph) recheck() {
	for pause.For(g.alive, recheckEvery) {
		g.mu.RLock()
		refs := slices.Collect(maps.Keys(g.unwatched))
		g.mu.RUnlock()
		for _, ref := range refs {
			if g.prune(ref, g.assignments.Standing(ref).Assigned) {
				continue
			}
			if _, err := g.refresh(g.alive, ref); err != nil {
				g.log.Debug("a look-up failed and will be repeated", "cause", err)
				break
			}
		}
	}
}

// prune drops a node that is no longer needed. It says whether there is nothing to poll.
func (g *Graph) prune(ref assignments.Ref, assigned bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	found := g.nodes[ref]
	if found.read == nil {
		return true
	}
	if assigned || !found.exists && time.Since(*found.read) > absenceKept {
		delete(g.nodes, ref)
		delete(g.unwatched, ref)
		if !assigned {
			g.changed(ref) // whatever still links to it looks it up again
		}
	}
	return assigned || !found.exists
}
