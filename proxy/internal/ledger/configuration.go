package ledger

import (
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
)

// Configuration returns the configuration in force, which callers must not change.
func (l *Ledger) Configuration() *rules.Configuration {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.config
}

// Epoch counts the changes of links. A write that was judged in another epoch is refused.
func (l *Ledger) Epoch() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.epoch
}

// Configure takes a published configuration.
func (l *Ledger) Configure(config *rules.Configuration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	previous := l.config
	if previous != nil && previous.Revision == config.Revision {
		return
	}
	l.config = config
	l.log.Info("following a configuration", "revision", config.Revision, "draining", config.Draining)
	if config.Draining {
		l.closeStreams(func(*Ticket) bool { return true })
	}
	if previous == nil || !equality.Semantic.DeepEqual(previous.Links, config.Links) {
		l.epoch++
		l.relink(config.Links)
		if l.audience.Rebuilding() {
			l.goBlind()
		}
	}
	l.Announce()
}

// goBlind shuts every unit's fence until the clients have rebuilt their caches. They relist one resource at
// a time, each after its own backoff, and so may see children long before their roots.
func (l *Ledger) goBlind() {
	l.blindSince = l.epoch
	epoch, settle := l.epoch, l.config.Settle.Duration
	quarantineEnds := time.Now().Add(quarantine)
	l.transitions.Go(func() {
		l.audience.Rebuilt(l.alive)
		pause.For(l.alive, max(settle, time.Until(quarantineEnds)))
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.blindSince == epoch && l.alive.Err() == nil {
			l.blindSince = 0
			l.log.Info("every watch has been rebuilt")
			l.Announce()
		}
	})
}
