package view

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// Objects answers from what the open watches have seen, which saves the fence a read. It works under the store's lock.
type Objects struct{ store *store }

// WatchedObject is an object as the open watches last saw it.
type WatchedObject struct {
	visibility.Subject
	Version uint64
}

// Object returns an object as the open watches have sent it to their clients.
func (o *Objects) Object(resource schema.GroupResource, namespace, name string) (WatchedObject, bool) {
	return o.find(namespace, name, func(v *view) bool { return v.query.resource() == resource })
}

// Root is Object for a root.
func (o *Objects) Root(ref assignments.Ref) (WatchedObject, bool) {
	root := ref.Value()
	return o.find(root.Namespace, root.Name, func(v *view) bool { return v.rootKind == root.GroupKind })
}

// LacksRoot says whether some watch that covers a root has not sent it to its client with this UID.
func (o *Objects) LacksRoot(ref assignments.Ref, uid string) bool {
	o.store.mu.Lock()
	defer o.store.mu.Unlock()
	root := ref.Value()
	return slices.ContainsFunc(o.store.views, func(v *view) bool {
		if v.phase != connected || !v.synced || v.rootKind != root.GroupKind || v.query.hasSelector() || !v.query.covers(root.Namespace) {
			return false
		}
		seen, _ := v.lookUp(root.Namespace, root.Name)
		return seen.UID != uid
	})
}

// find finds an object only if the watches agree on it, because the client may be acting on any of them.
func (o *Objects) find(namespace, name string, ofResource func(*view) bool) (object WatchedObject, found bool) {
	o.store.mu.Lock()
	defer o.store.mu.Unlock()
	for _, v := range o.store.views {
		if v.phase != connected || !ofResource(v) || !v.query.covers(namespace) {
			continue
		}
		seen, has := v.lookUp(namespace, name)
		if !has && v.query.hasSelector() {
			continue
		}
		if !has || found && seen.Version != object.Version {
			return WatchedObject{}, false
		}
		object, found = seen, true
	}
	return object, found
}

func (v *view) lookUp(namespace, name string) (WatchedObject, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	e := v.state.find(namespace, name)
	if e == nil || e.client != present {
		return WatchedObject{}, false
	}
	return WatchedObject{Subject: v.subject(e), Version: e.version}, true
}

// Splits lists the watched objects whose roots are in several shards, this one among them.
func (o *Objects) Splits() []proxylease.Split {
	o.store.mu.Lock()
	defer o.store.mu.Unlock()
	var splits []proxylease.Split
	for _, v := range o.store.views {
		if v.phase != connected {
			continue
		}
		v.mu.Lock()
		for e := range v.state.splits {
			namespace, name := e.names()
			splits = append(splits, visibility.NewSplit(v.query.resource(), namespace, name, v.graph.RootsOf(e.chain())))
		}
		v.mu.Unlock()
	}
	return splits
}
