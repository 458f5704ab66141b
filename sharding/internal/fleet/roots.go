package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const lookForKindEvery = 2 * time.Second

// kind is the roots of a kind that is in force, or that a new spec wants.
type kind struct {
	rules.GroupKind
	stop  context.CancelFunc
	roots map[rules.RootReference]stored
	// resource is nil while the kind is not installed.
	resource *cluster.Resource
	// loaded says that roots has been complete. It may be behind while err is set.
	loaded bool
	// answered says that a watch has begun, the kind has been found missing, or err has been set.
	answered bool
	err      error
}

type stored struct {
	ref     rules.RootReference
	version string
	content *rules.Content
}

// followKinds starts and stops feeds, so that there is one for each root kind of these policies.
func (f *fleet) followKinds(ctx context.Context, policies ...*rules.Policy) {
	unwanted := maps.Clone(f.kinds)
	for _, policy := range policies {
		if policy == nil {
			continue
		}
		for _, root := range policy.Operator.Roots {
			delete(unwanted, root.GroupKind)
			if f.kinds[root.GroupKind] == nil {
				ctx, stop := context.WithCancel(ctx)
				k := &kind{GroupKind: root.GroupKind, stop: stop, roots: map[rules.RootReference]stored{}}
				f.kinds[root.GroupKind] = k
				f.tasks.Go(func() { f.followKind(ctx, k) })
			}
		}
	}
	for name, k := range unwanted {
		k.stop()
		delete(f.kinds, name)
	}
}

func (f *fleet) followKind(ctx context.Context, k *kind) {
	feed := cluster.Feed[*unstructured.Unstructured, stored]{
		Keep: func(object *unstructured.Unstructured) (stored, error) {
			content, err := units.Pack(object)
			ref := rules.RootReference{GroupKind: k.GroupKind, Namespace: object.GetNamespace(), Name: object.GetName()}
			return stored{ref, object.GetResourceVersion(), content}, err
		},
		Put:    locked(f, func(root stored) { f.store(k, root, urgent) }),
		Delete: locked(f, func(root stored) { f.discard(k, root.ref) }),
		Replace: func(all []stored, _ uint64) {
			f.mu.Lock()
			defer f.mu.Unlock()
			unlisted := maps.Clone(k.roots)
			for _, root := range all {
				delete(unlisted, root.ref)
				f.store(k, root, ordinary)
			}
			for ref := range unlisted {
				f.discard(k, ref)
			}
			k.loaded = true
		},
		Health: locked(f, func(err error) {
			if err != nil && k.err == nil {
				f.log.Warn("cannot follow a root kind", "group", k.Group, "kind", k.Kind, "error", err)
			}
			if !k.answered {
				f.steerNow.send()
			}
			k.answered, k.err = true, err
			f.steerSoon.send()
		}),
	}
	setResource := locked(f, func(resource *cluster.Resource) {
		// A kind that has just appeared has not answered yet.
		k.answered = k.answered && (resource == nil || k.resource != nil)
		k.resource = resource
	})
	for ; ctx.Err() == nil; pause.For(ctx, lookForKindEvery) {
		switch resource, err := f.cluster.Find(ctx, k.GroupKind); {
		case err == nil:
			setResource(&resource)
			feed.Source = f.cluster.Unstructured(resource)
			feed.Run(ctx)
		case errors.Is(err, cluster.ErrNotInstalled):
			setResource(nil)
			feed.Replace(nil, 0)
			feed.Health(nil)
		case ctx.Err() == nil:
			feed.Health(err)
		}
	}
}

func (f *fleet) inForce(k *kind) bool {
	return f.kinds[k.GroupKind] == k && f.force.policy != nil && f.force.policy.IsRoot(k.GroupKind)
}

// store takes a version of a root. One that has no assignment yet is queued with the given priority.
func (f *fleet) store(k *kind, root stored, ifNew priority) {
	if k.roots[root.ref].version == root.version {
		return
	}
	k.roots[root.ref] = root
	if !f.inForce(k) {
		return
	}
	if read := f.read(root, f.graph.Get(root.ref)); read != nil {
		f.put(read)
		if !(units.Member{Root: read, Assignment: f.ledger.get(root.ref)}).Assigned() {
			f.touch(root.ref, ifNew)
		}
	}
}

// read carries over what has been found out about an earlier version, which may be nil.
func (f *fleet) read(stored stored, earlier *units.Root) *units.Root {
	root, err := f.reader.Read(stored.ref.GroupKind, stored.content)
	if err != nil {
		f.log.Error("cannot read a root", "root", stored.ref.String(), "error", err)
		return nil
	}
	if earlier != nil && earlier.UID == root.UID {
		root.Finding, root.FindingError = earlier.Finding, earlier.FindingError
		if slices.Equal(earlier.Owners, root.Owners) {
			root.Traced = earlier.Traced
		}
	}
	return root
}

func (f *fleet) put(root *units.Root) {
	f.graph.Put(root)
	f.untraced.Delete(root.Ref)
	f.owned.Delete(root.Ref)
	if len(root.Owners) > 0 {
		f.owned.Insert(root.Ref)
	}
	if root.Untraced() {
		f.untraced.Insert(root.Ref)
		f.ask(root.Ref)
	}
	f.touch(root.Ref, ordinary)
}

func (f *fleet) discard(k *kind, ref rules.RootReference) {
	delete(k.roots, ref)
	if f.inForce(k) {
		f.graph.Remove(ref)
		f.untraced.Delete(ref)
		f.owned.Delete(ref)
		f.touch(ref, ordinary)
	}
}

// reread builds the graph anew, for a policy that describes the operator differently.
func (f *fleet) reread() {
	earlier := f.graph
	f.reader, f.graph = units.NewReader(f.force.policy), units.NewGraph()
	f.untraced, f.owned, f.open = rootSet{}, rootSet{}, false
	for _, described := range f.force.policy.Operator.Roots {
		for ref, stored := range f.kinds[described.GroupKind].roots {
			if root := f.read(stored, earlier.Get(ref)); root != nil {
				root.Traced, root.FindingError = nil, nil
				f.put(root)
			}
		}
	}
}

// complete says whether the graph has every root that may share a unit with an assigned one.
func (f *fleet) complete() bool {
	return len(f.untraced) == 0 && !slices.ContainsFunc(f.force.policy.Operator.Roots, func(root rules.Root) bool {
		k := f.kinds[root.GroupKind]
		return !k.loaded && (k.err == nil || f.ledger.ofKind[root.GroupKind] > 0)
	})
}

func (f *fleet) followNamespaces(ctx context.Context) {
	put := func(namespace cluster.Namespace) {
		if known, ok := f.namespaces[namespace.Name]; ok && maps.Equal(known, namespace.Labels) {
			return
		}
		f.namespaces[namespace.Name] = namespace.Labels
		for ref := range f.graph.InNamespace(namespace.Name) {
			f.touch(ref, ordinary)
		}
	}
	cluster.Feed[*corev1.Namespace, cluster.Namespace]{
		Source: f.cluster.Namespaces(),
		Keep:   cluster.KeepNamespace,
		Health: f.outcome(followNamespaces),
		Put:    locked(f, put),
		Delete: locked(f, func(namespace cluster.Namespace) { delete(f.namespaces, namespace.Name) }),
		Replace: func(all []cluster.Namespace, _ uint64) {
			f.mu.Lock()
			defer f.mu.Unlock()
			unlisted := maps.Clone(f.namespaces)
			for _, namespace := range all {
				delete(unlisted, namespace.Name)
				put(namespace)
			}
			for name := range unlisted {
				delete(f.namespaces, name)
			}
			f.loaded(followNamespaces)
		},
	}.Run(ctx)
}
