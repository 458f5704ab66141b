package gaps

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// minRewrites tells a contest from two versions that each write an object once or twice as they start.
const minRewrites = 3

// Rewrites counts how often the operator changes a shared object that someone else has changed since its last write.
type Rewrites struct {
	assignments *assignments.Tracker

	mu      sync.Mutex // guards the fields below
	epoch   int        // that of the links by which the objects were shared
	objects recent[lastWrite]
}

// lastWrite is how the operator has left an object. The version is 0 if it has deleted it.
type lastWrite struct {
	known   bool
	version uint64
}

// NewRewrites returns an empty count.
func NewRewrites(tracker *assignments.Tracker) *Rewrites {
	return &Rewrites{assignments: tracker, objects: recent[lastWrite]{}}
}

// Note records a stored write by the object's resourceVersions before and after it. 0 stands for an absent object.
func (r *Rewrites) Note(object assignments.Object, before, after uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetIfRelinked()
	now := time.Now()
	e := r.objects.get(object.Reported(), now)
	// The version before may come from a watch that lags, so only a newer one shows another writer.
	changedByOther := before > e.seen.version || before == 0 && e.seen.version != 0
	if e.seen.known && changedByOther && after != before {
		e.count, e.last = e.count+1, now
	}
	e.seen = lastWrite{known: true, version: after}
}

// forgetIfRelinked starts afresh when the links change, since that is one way to end a contest.
func (r *Rewrites) forgetIfRelinked() {
	if epoch := r.assignments.Epoch(); epoch != r.epoch {
		r.epoch = epoch
		clear(r.objects)
	}
}

// Report lists the objects that the operator keeps rewriting, and that have not been made singletons.
func (r *Rewrites) Report() (rewrites []proxylease.Rewrite) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetIfRelinked()
	for _, object := range r.objects.counted(minRewrites, time.Now()) {
		resource := schema.GroupResource{Group: object.Group, Resource: object.Resource}
		if !ownership.IsSingleton(r.assignments.Configuration().Singletons, resource, object.Namespace, object.Name) {
			rewrites = append(rewrites, proxylease.Rewrite{Object: object, Count: r.objects[object].count})
		}
	}
	return rewrites
}
