package assignments

import (
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
)

// LeaseRenewed records that a write to the proxy Lease, sent at the given time, has succeeded.
func (t *Tracker) LeaseRenewed(sent time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.validUntil = sent.Add(proxylease.FenceAfter)
	t.dismissAfterOutage()
}

// MarkSynced records that the configuration and the assignments have been read since the proxy Lease was created.
func (t *Tracker) MarkSynced() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.synced = true
	t.dismissAfterOutage()
	t.writableChanged.signal()
	t.NotifyReportChanged()
}

// MarkLapsed shuts every fence and closes every stream. The fences stay shut until MarkSynced is called again.
func (t *Tracker) MarkLapsed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.synced = false
	t.closeStreams(func(*Request) bool { return true })
}

// Serving says whether the Tracker is synced, and the proxy Lease was renewed recently enough to accept writes.
func (t *Tracker) Serving() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.serving()
}

func (t *Tracker) serving() bool { return t.synced && time.Now().Before(t.validUntil) }

// Report returns the Tracker's part of the report in the proxy Lease.
func (t *Tracker) Report() proxylease.Report {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !t.loaded {
		return proxylease.Report{}
	}
	var draining, opening, unread []string
	operatorLingers := t.restarts() && t.restarter.Awaiting()
	for ref, r := range t.pending {
		switch {
		case r.stage == rootShown:
			unread = append(unread, r.name)
		case !r.draining:
			opening = append(opening, r.name)
		case r.stage != elsewhere || t.writesByRoot[ref] > 0 || operatorLingers:
			draining = append(draining, r.name)
		}
	}
	report := proxylease.Report{Reached: t.reached, Draining: proxylease.NewPending(draining), Opening: proxylease.NewPending(opening)}
	report.Operator = &proxylease.Operator{Unread: proxylease.NewPending(unread), Guarded: proxylease.NewPending(t.awaitingRetry())}
	if !t.writable() {
		report.Opening = proxylease.Pending{All: true}
	}
	if !t.config.Draining || t.writesInFlight == 0 {
		report.Configuration = t.config.Revision
	}
	return report
}
