package assignments

import (
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
)

// LeaseRenewed says that a write to the proxy's Lease, sent at the given time, has succeeded.
func (l *Tracker) LeaseRenewed(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.validUntil = sent.Add(proxylease.FenceAfter)
}

// MarkSynced says that the configuration and the assignments have been read since the Lease was made.
func (l *Tracker) MarkSynced() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.synced = true
	l.changed.signal()
	l.NotifyReportChanged()
}

// MarkLapsed shuts every fence until MarkSynced is called again.
func (l *Tracker) MarkLapsed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.synced = false
	l.closeStreams(func(*Request) bool { return true })
}

// Serving says whether the proxy is a member in good standing.
func (l *Tracker) Serving() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.serving()
}

func (l *Tracker) serving() bool { return l.synced && time.Now().Before(l.validUntil) }

// Report returns the ledger's part of what the proxy tells the controller.
func (l *Tracker) Report() proxylease.Report {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if !l.loaded {
		return proxylease.Report{}
	}
	var draining, opening, unread []string
	for ref, r := range l.pending {
		switch {
		case r.stage == rootShown:
			unread = append(unread, r.name)
		case !r.draining:
			opening = append(opening, r.name)
		case r.stage != elsewhere || l.writes[ref] > 0:
			draining = append(draining, r.name)
		}
	}
	report := proxylease.Report{Reached: l.reached, Draining: proxylease.NewPending(draining), Opening: proxylease.NewPending(opening)}
	report.Operator = &proxylease.Operator{Unread: proxylease.NewPending(unread), Guarded: proxylease.NewPending(l.keptBack())}
	if !l.writable() {
		report.Opening = proxylease.Pending{All: true}
	}
	if !l.config.Draining || l.inFlight == 0 {
		report.Configuration = l.config.Revision
	}
	return report
}
