package preview

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/preview/overlay"
)

// takeProof counts a write to a root's status as the proof of its reconcile, even if it changes nothing, because that is
// what most operators do last. For a kind that has no status, any write in the unit must do.
func (r *record) takeProof(write overlay.Write, step change, place place) {
	written := r.fleet.rootAt(write.Key)
	wroteStatus := write.Subresource == "status" || slices.ContainsFunc(step.fields, field.inStatus)
	if written != nil && wroteStatus {
		if r.halfway.Delete(written); isUnobserved(write.After, written.generation) {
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
