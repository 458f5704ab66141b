package view

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// Changed has every view look again at the objects that link to ref.
func (r *Registry) Changed(ref assignments.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range r.views {
		if v.phase != void {
			v.dirty[ref] = struct{}{}
			v.poke()
		}
	}
}

// Moved says that what is visible changed with the assignments at this resourceVersion.
func (r *Registry) Moved(version uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := r.floor == 0
	r.revision++
	r.floor = max(r.floor, version)
	if first { // all that an earlier process handed out lies below
		for _, v := range r.views {
			r.noteLost(v)
			if v.state == nil {
				r.watchForOverdue(v, time.Now())
			}
		}
	}
}

// HasChildren says whether any view knows of a child of ref, be it hidden or not.
func (r *Registry) HasChildren(ref assignments.Ref) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.views, func(v *view) bool { return !v.isOfRoots() && v.has(ref) })
}

// Told waits until the open watches have been sent all changes to ref so far.
// A watch that has just been ended cleanly, as for a receipt, counts as open.
func (r *Registry) Told(ctx context.Context, ref assignments.Ref) {
	r.ask(ctx, request{ref: ref}, func(v *view) bool {
		return v.phase == connected || v.end != cut && v.isWatching() && v.has(ref)
	}).AwaitAll()
}

// Deliver asks the watches for a receipt of one part of what belongs to ref.
func (r *Registry) Deliver(ctx context.Context, ref assignments.Ref, part assignments.Part) assignments.Delivery {
	return r.ask(ctx, request{ref: ref, receipt: true, catchUp: part == assignments.AllChildren}, func(v *view) bool {
		return (part != assignments.Roots || v.isOfRoots()) && v.concerns(ref)
	})
}

// Rebuild asks for every watch that cannot be resumed to be replaced, and for a receipt of the replacement.
func (r *Registry) Rebuild(ctx context.Context) assignments.Delivery {
	return r.ask(ctx, request{ref: everything, receipt: true}, func(v *view) bool { return v.phase == void })
}

// Rebuilding says whether there is a watch that cannot be resumed and has not been replaced.
func (r *Registry) Rebuilding() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.views, func(v *view) bool { return v.phase == void })
}

// ask puts a waiter in each view that counts and is concerned.
func (r *Registry) ask(ctx context.Context, wanted request, concerned func(*view) bool) delivery {
	r.mu.Lock()
	defer r.mu.Unlock()
	var waiters delivery
	for _, v := range r.views {
		if !v.counts || !concerned(v) {
			continue
		}
		w := newWaiter(ctx, wanted)
		if v.overdue {
			w.excuse()
		}
		v.waiters, waiters = append(v.waiters, w), append(waiters, w)
		v.poke()
	}
	return waiters
}
