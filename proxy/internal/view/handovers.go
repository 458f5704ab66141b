package view

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// Handovers implements assignments.Views. It tells the views what a handover has changed, and
// waits until their clients have been sent it or have read it. It works under the store's lock.
type Handovers struct {
	store    *store
	versions *versionLog
	expiry   *expiry
}

// Changed makes every view look again at the objects that link to ref.
func (h *Handovers) Changed(ref assignments.Ref) {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	for _, v := range h.store.views {
		if v.phase != expired {
			v.changed[ref] = struct{}{}
			v.wakeStream()
		}
	}
}

// RecordMove records that the shard's visible objects changed, as of this resourceVersion of the assignments.
func (h *Handovers) RecordMove(version uint64) {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	if first := h.versions.recordMove(version); !first {
		return
	}
	// The first list of assignments has been read. Whatever an earlier process served is older than that,
	// and its clients can come back from now on.
	for _, v := range h.store.views {
		h.versions.recordDropped(v)
		if v.isInherited() {
			h.expiry.scheduleOverdueLocked(v, time.Now())
		}
	}
}

// HasChildren says whether any view knows of a child of ref, hidden or not.
func (h *Handovers) HasChildren(ref assignments.Ref) bool {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	return slices.ContainsFunc(h.store.views, func(v *view) bool { return !v.isOfRoots() && v.hasObjectsOf(ref) })
}

// AwaitSent waits until the open watches have been sent all changes to ref so far.
// A watch that has just been ended cleanly, as for a receipt, counts as open.
func (h *Handovers) AwaitSent(ctx context.Context, ref assignments.Ref) {
	h.request(ctx, deliveryGoal{ref: ref}, func(v *view) bool {
		return v.phase == connected || v.conn.end != cut && v.isWatching() && v.hasObjectsOf(ref)
	}).AwaitAll()
}

// Deliver asks the watches for a receipt of one part of ref's objects.
func (h *Handovers) Deliver(ctx context.Context, ref assignments.Ref, part assignments.Part) assignments.Delivery {
	return h.request(ctx, deliveryGoal{ref: ref, receipt: true, catchUp: part == assignments.AllChildren}, func(v *view) bool {
		return (part != assignments.Roots || v.isOfRoots()) && v.mayContain(ref)
	})
}

// RequestRelist asks for a receipt from the replacement of every watch that cannot be resumed.
func (h *Handovers) RequestRelist(ctx context.Context) assignments.Delivery {
	return h.request(ctx, deliveryGoal{ref: allRoots, receipt: true}, func(v *view) bool { return v.phase == expired })
}

// NeedsRelist says whether some watch cannot be resumed and has not been replaced yet.
func (h *Handovers) NeedsRelist() bool {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	return slices.ContainsFunc(h.store.views, func(v *view) bool { return v.phase == expired })
}

// request adds a delivery to each view that blocks writes and is concerned.
func (h *Handovers) request(ctx context.Context, goal deliveryGoal, concerned func(*view) bool) deliverySet {
	h.store.mu.Lock()
	defer h.store.mu.Unlock()
	var deliveries deliverySet
	for _, v := range h.store.views {
		if !v.blocksWrites || !concerned(v) {
			continue
		}
		d := newDelivery(ctx, goal)
		if v.overdue {
			d.markOverdue()
		}
		v.deliveries, deliveries = append(v.deliveries, d), append(deliveries, d)
		v.wakeStream()
	}
	return deliveries
}
