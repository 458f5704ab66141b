package preview

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	// refusals counts by all other fields.
	refusals map[result.Refusal]int
	// rootVersions has the API version in which the operator reads each root kind.
	rootVersions map[schema.GroupResource]string
	// secretReads has the Secrets, and the collections of them, that the operator has read.
	secretReads sets.Set[overlay.Key]
	// otherLeases names the first few Leases that the operator read before it reconciled anything, and that the rules lack.
	otherLeases sets.Set[string]
}

// rejection keeps a status apart from the rest of its object, since a write to the one does not make up for the other.
type rejection struct {
	overlay.Key
	status bool
}

func newRecord(fleet *fleet) *record {
	return &record{
		fleet: fleet, proven: sets.New[*root](), reconciled: sets.New[*unit](), lastChange: map[*unit]time.Time{},
		halfway: sets.New[*root](), cleared: sets.New[*root](), provoked: sets.New[*unit](), worst: map[overlay.Key]change{}, rejected: map[rejection]place{},
		refusals: map[result.Refusal]int{}, rootVersions: map[schema.GroupResource]string{},
		secretReads: sets.New[overlay.Key](), otherLeases: sets.New[string](),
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

func (r *record) countRefusal(refusal overlay.Refusal) {
	resource := strings.TrimSuffix(refusal.GroupResource.String()+"/"+refusal.Subresource, "/")
	r.refusals[result.Refusal{Verb: refusal.Verb, Resource: cmp.Or(refusal.Path, resource), Namespace: refusal.Namespace, Name: refusal.Name, Reason: refusal.Reason}]++
}

// countFailure says whether a write was refused. A write that lost a race was not, because the operator looks again.
func (r *record) countFailure(write overlay.Write) (refused bool) {
	err := write.Err
	if err == nil || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) && write.After == nil {
		return false
	}
	refusal := overlay.Refusal{Key: write.Key, Verb: write.Verb, Subresource: write.Subresource, Reason: err.Error()}
	switch {
	case write.GroupResource == secrets:
		// The message of a webhook or of the validation may quote the data.
		refusal.Reason = "the API server answered " + cmp.Or(string(apierrors.ReasonForError(err)), "with an error")
	case write.Resource == "events":
		// Each Event has a name of its own.
		refusal.Name, refusal.Reason = "", strings.ReplaceAll(refusal.Reason, `"`+write.Name+`" `, "")
	}
	r.countRefusal(refusal)
	return true
}

func (r *record) housekeeping(write overlay.Write) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.countFailure(write)
}

func (r *record) wrote(write overlay.Write, place place) {
	if place.leftOut {
		return
	}
	var step change
	if write.Err == nil {
		step = r.fleet.changeOf(write.Before, write.After)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writes++
	target := rejection{write.Key, write.Subresource == "status"}
	if r.countFailure(write) {
		r.rejected[target] = place
	}
	if write.Err != nil {
		return
	}
	delete(r.rejected, target)
	r.takeProof(write, step, place)
	if write.Subresource == "eviction" && step.action == result.Delete {
		step.action = result.Evict
	}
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

// takeProof counts a write to a root's status as the proof of its reconcile, even if it changes nothing, because that is
// what most operators do last. For a kind that has no status, any write in the unit must do.
func (r *record) takeProof(write overlay.Write, step change, place place) {
	written := r.fleet.rootAt(write.Key)
	wroteStatus := write.Subresource == "status" || slices.ContainsFunc(step.fields, field.inStatus)
	if written != nil && wroteStatus {
		if r.halfway.Delete(written); stillLeads(write.After) {
			r.halfway.Insert(written)
		}
	}
	for _, unit := range place.units {
		complete := true
		for _, root := range unit.roots {
			if !r.proven.Has(root) && (root == written && wroteStatus || !root.kindHasStatus) {
				r.proven.Insert(root)
				r.lastActivity, r.lastProof = time.Now(), time.Now()
			}
			complete = complete && (r.proven.Has(root) || !root.awaited)
		}
		if complete {
			r.reconciled.Insert(unit)
		}
	}
}

// stoppedHalfway says whether the operator began to reconcile one of a unit's roots, and did not get to the end.
func (r *record) stoppedHalfway(u *unit) bool {
	return slices.ContainsFunc(u.roots, func(root *root) bool { return root.awaited && r.halfway.Has(root) })
}

// takeRootsToClear marks the silent roots that have no observedGeneration as cleared, and returns them by the resource
// in which the operator reads them.
func (r *record) takeRootsToClear() map[schema.GroupVersionResource][]*root {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := map[schema.GroupVersionResource][]*root{}
	for name, version := range r.rootVersions {
		resource, kind := name.WithVersion(version), r.fleet.rootKinds[name].Kind
		for ref, root := range r.fleet.roots {
			if ref.GroupKind == kind && root.awaited && root.kindHasStatus && !root.observesGeneration && !r.proven.Has(root) {
				taken[resource] = append(taken[resource], root)
				r.cleared.Insert(root)
				r.lastActivity = time.Now()
			}
		}
	}
	return taken
}
