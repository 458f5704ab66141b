package view

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// WatchedObject is an object as the open watches last saw it.
type WatchedObject struct {
	visibility.Subject
	Version uint64
}

// Object returns what the open watches know of an object, which spares the fence a read.
func (r *Registry) Object(resource schema.GroupResource, namespace, name string) (WatchedObject, bool) {
	return r.known(namespace, name, func(v *view) bool { return v.query.resource() == resource })
}

// Root does the same for a root.
func (r *Registry) Root(ref assignments.Ref) (WatchedObject, bool) {
	root := ref.Value()
	return r.known(root.Namespace, root.Name, func(v *view) bool { return v.rootKind == root.GroupKind })
}

// LacksRoot says whether a watch that should have shown its client this root has not, or not yet.
func (r *Registry) LacksRoot(ref assignments.Ref, uid string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	root := ref.Value()
	return slices.ContainsFunc(r.views, func(v *view) bool {
		if v.phase != connected || !v.whole || v.rootKind != root.GroupKind || v.query.selects() || !v.query.covers(root.Namespace) {
			return false
		}
		seen, _ := v.lookUp(root.Namespace, root.Name)
		return seen.UID != uid
	})
}

// known answers only if the watches agree: the client may be acting on any of them.
func (r *Registry) known(namespace, name string, ofResource func(*view) bool) (known WatchedObject, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range r.views {
		if v.phase != connected || !ofResource(v) || !v.query.covers(namespace) {
			continue
		}
		seen, has := v.lookUp(namespace, name)
		if !has && v.query.selects() {
			continue
		}
		if !has || found && seen.Version != known.Version {
			return WatchedObject{}, false
		}
		known, found = seen, true
	}
	return known, found
}

func (v *view) lookUp(namespace, name string) (WatchedObject, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	e := v.state.find(namespace, name)
	if e == nil || e.told != present {
		return WatchedObject{}, false
	}
	return WatchedObject{Subject: v.subject(e), Version: e.version}, true
}

// Watches says where the operator watches root kinds.
func (r *Registry) Watches() []proxylease.Watch {
	r.mu.Lock()
	defer r.mu.Unlock()
	var watches []proxylease.Watch
	for _, v := range r.views {
		watch := proxylease.Watch{GroupKind: v.rootKind, Namespace: v.query.Namespace}
		if v.watched && v.counts && v.isOfRoots() && !v.single && !slices.Contains(watches, watch) {
			watches = append(watches, watch)
		}
	}
	return watches
}

// Splits lists the watched objects whose roots are in several shards, this one among them.
func (r *Registry) Splits() []proxylease.Split {
	r.mu.Lock()
	defer r.mu.Unlock()
	var splits []proxylease.Split
	for _, v := range r.views {
		if v.phase != connected {
			continue
		}
		v.mu.Lock()
		for e := range v.state.splits {
			namespace, name, _ := strings.Cut(e.key(), "/")
			splits = append(splits, visibility.NewSplit(v.query.resource(), namespace, name, v.graph.RootsOf(e.chain)))
		}
		v.mu.Unlock()
	}
	return splits
}
