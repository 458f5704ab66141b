package verify

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/rules"
)

// observer watches the scratch namespace directly, past the proxies, and records each change.
type observer struct {
	scratch *scratch
	policy  *rules.Policy
	// skips says whether an object is left out altogether.
	skips func(objectName) bool

	mu      sync.Mutex // guards the rest
	current objects
	changes []change
	seen    sets.Set[types.UID]
}

type change struct {
	objectName
	at time.Time
}

// watch follows every resource until ctx ends.
func (o *observer) watch(ctx context.Context) {
	o.current, o.seen = objects{}, sets.New[types.UID]()
	for _, resource := range o.scratch.resources {
		if resource.Kind.Kind == "Event" || resource.Kind.Kind == "Lease" {
			continue
		}
		go listwatch.Feed[*unstructured.Unstructured, object]{
			Source: o.scratch.source(resource),
			Keep:   func(whole *unstructured.Unstructured) (object, error) { return reduce(whole, o.policy), nil },
			Put:    o.put, Delete: func(gone object) { o.remove(gone.objectName) },
			Replace: func(listed []object, _ uint64) {
				missing := o.snapshot()
				maps.DeleteFunc(missing, func(name objectName, _ object) bool { return name.GroupKind != resource.Kind })
				for _, found := range listed {
					delete(missing, found.objectName)
					o.put(found)
				}
				for name := range missing {
					o.remove(name)
				}
			},
		}.Run(ctx)
	}
}

func (o *observer) put(changed object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.seen.Insert(changed.uid)
	if !o.skips(changed.objectName) && o.current[changed.objectName].version != changed.version {
		o.current[changed.objectName] = changed
		o.changes = append(o.changes, change{changed.objectName, time.Now()})
	}
}

func (o *observer) remove(name objectName) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, known := o.current[name]; known {
		delete(o.current, name)
		o.changes = append(o.changes, change{name, time.Now()})
	}
}

// snapshot returns the objects as the watches have delivered them.
func (o *observer) snapshot() objects {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.current)
}

// read returns the objects from consistent lists. Verdicts rest on this, because a watch may lag.
func (o *observer) read(ctx context.Context) (objects, error) {
	listed, err := o.scratch.list(ctx)
	all := objects{}
	for _, whole := range listed {
		if !o.skips(nameOf(whole)) {
			all[nameOf(whole)] = reduce(whole, o.policy)
		}
	}
	return all, err
}

// changesSince counts the changes to each object.
func (o *observer) changesSince(since time.Time) map[objectName]int {
	o.mu.Lock()
	defer o.mu.Unlock()
	counts := map[objectName]int{}
	for i := len(o.changes) - 1; i >= 0 && o.changes[i].at.After(since); i-- {
		counts[o.changes[i].objectName]++
	}
	return counts
}

// everSeen returns the UIDs of all objects that have been in the namespace.
func (o *observer) everSeen() sets.Set[types.UID] {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.seen.Clone()
}
