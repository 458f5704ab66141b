package preview

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/preview/overlay"
	"shardgate.dev/shardgate/internal/preview/result"
)

var (
	leases  = schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}
	secrets = schema.GroupResource{Resource: "secrets"}
)

// isHousekeeping says whether an object is one that an operator writes only because it runs.
func (f *fleet) isHousekeeping(key overlay.Key) bool {
	return key.GroupResource == leases || key.Resource == "events" && (key.Group == "" || key.Group == "events.k8s.io") || f.isLeaderLease(key)
}

// record is what one version has done, beyond the state of the objects that the overlay holds.
type record struct {
	fleet *fleet

	mu sync.Mutex // guards the fields below
	// closed is set when the trial has ended. The other fields may then be read without the lock.
	closed bool
	writes int
	// lastActivity is zero until the operator first reads roots. lastProof is when a root last joined proven.
	lastActivity, lastProof time.Time
	// proven has the roots that the operator is known to have reconciled, and reconciled the units that lack no proof.
	proven     sets.Set[*root]
	reconciled sets.Set[*unit]
	// halfway has the proven roots whose observedGeneration the operator has not written.
	halfway    sets.Set[*root]
	lastChange map[*unit]time.Time
	// cleared has the roots whose status was taken away. provoked has the units in which more than a status changed after that.
	cleared  sets.Set[*root]
	provoked sets.Set[*unit]
	// worst has the worst single write to each object that restarts or destroys. A later write may undo it, but not its harm.
	worst map[overlay.Key]change
	// rejected has the objects whose last write the API server refused.
	rejected map[rejection]place
	// refusedHarm has the deletes and evictions that would have restarted or destroyed something, and that the API server
	// refused. The operator's own permissions, or a later attempt, may get them through.
	refusedHarm map[overlay.Key]placedChange
	// refusals counts by all other fields.
	refusals map[result.Refusal]int
	// rootVersions has the API version in which the operator reads each root kind.
	rootVersions map[schema.GroupResource]string
	// secretReads has the Secrets, and the collections of them, that the operator has read.
	secretReads sets.Set[overlay.Key]
	// secretValues has the values that it has given to Secrets, or has tried to.
	secretValues sets.Set[string]
	// otherLeases names the first few Leases that the operator read before it reconciled anything, and that the rules lack.
	otherLeases sets.Set[string]
}

// rejection keeps a status apart from the rest of its object, since a write to the one does not make up for the other.
type rejection struct {
	overlay.Key
	status bool
}

type placedChange struct {
	change
	place place
}

func newRecord(fleet *fleet) *record {
	return &record{
		fleet: fleet, proven: sets.New[*root](), reconciled: sets.New[*unit](), lastChange: map[*unit]time.Time{},
		halfway: sets.New[*root](), cleared: sets.New[*root](), provoked: sets.New[*unit](), worst: map[overlay.Key]change{}, rejected: map[rejection]place{},
		refusals: map[result.Refusal]int{}, rootVersions: map[schema.GroupResource]string{},
		refusedHarm: map[overlay.Key]placedChange{}, secretReads: sets.New[overlay.Key](), secretValues: sets.New[string](), otherLeases: sets.New[string](),
	}
}

type state struct {
	reconciled, writes int
	// silence is how long the operator has neither changed anything nor reconciled a further root. It is zero until
	// the operator first reads roots.
	silence   time.Duration
	lastProof time.Time
}

func (r *record) state() state {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := state{reconciled: len(r.reconciled), writes: r.writes, lastProof: r.lastProof}
	if !r.lastActivity.IsZero() {
		s.silence = max(time.Since(r.lastActivity), time.Nanosecond)
	}
	return s
}

func (r *record) read(key overlay.Key, version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
	case key.GroupResource == secrets:
		r.secretReads.Insert(key)
	case key.GroupResource == leases && key.Name != "" && !r.fleet.isLeaderLease(key) && len(r.proven) == 0 && len(r.otherLeases) < 3:
		r.otherLeases.Insert(key.Name)
	case r.fleet.rootKinds[key.GroupResource] != nil && r.rootVersions[key.GroupResource] == "":
		r.rootVersions[key.GroupResource], r.lastActivity = version, time.Now()
	}
}

func (r *record) refused(refusal overlay.Refusal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.countRefusal(refusal)
	}
}

// close keeps out the reads that are still being served. The trial's gate has kept out the writes.
func (r *record) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

func (r *record) housekeeping(write overlay.Write) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.countFailure(write)
}

func (r *record) wrote(write overlay.Write, place place) {
	step := r.fleet.stepOf(write)
	r.mu.Lock()
	defer r.mu.Unlock()
	if write.GroupResource == secrets && (write.Err != nil || step.action != "") {
		r.secretValues.Insert(valuesOf(write.After)...)
	}
	if place.leftOut {
		return
	}
	r.writes++
	target := rejection{write.Key, write.Subresource == "status"}
	if r.countFailure(write) {
		place.unknown = len(place.units) == 0 && write.Before == nil && write.After == nil
		r.rejected[target] = place
		if step.isHarmful() {
			r.refusedHarm[write.Key] = placedChange{step, place}
		}
	}
	if write.Err != nil {
		return
	}
	delete(r.rejected, target)
	if removes(write) {
		delete(r.refusedHarm, write.Key)
	}
	r.takeProof(write, step, place)
	if verdict := step.verdict(); verdict.Compare(result.Worst(result.Changes, r.worst[write.Key].verdict())) > 0 {
		r.worst[write.Key] = step
	}
	if step.isActivity() {
		r.lastActivity = time.Now()
		for _, unit := range place.units {
			r.lastChange[unit] = r.lastActivity
			if !step.onlyStatus() && slices.ContainsFunc(unit.roots, r.cleared.Has) {
				r.provoked.Insert(unit)
			}
		}
	}
}

func removes(write overlay.Write) bool {
	return write.Verb == "delete" || write.Subresource == "eviction"
}

// stepOf returns what one write has changed. Of those that have failed, it knows only what a delete or an eviction would have.
func (f *fleet) stepOf(write overlay.Write) change {
	if write.Err != nil && !removes(write) {
		return change{}
	}
	step := f.changeOf(write.Before, write.After)
	if write.Subresource == "eviction" && step.action == result.Delete {
		step.action = result.Evict
	}
	return step
}
