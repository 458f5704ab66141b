package assignments

import (
	"k8s.io/apimachinery/pkg/api/equality"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
)

// Configuration returns the configuration in force, which callers must not change.
func (l *Tracker) Configuration() *rules.Configuration {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.config
}

// Epoch counts the changes of links and of the default shard. A write that was judged in another epoch is refused.
func (l *Tracker) Epoch() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.epoch
}

// Configure takes a published configuration.
func (l *Tracker) Configure(config *rules.Configuration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	previous := l.config
	if previous != nil && previous.Revision == config.Revision {
		return
	}
	l.config = config
	l.log.Info("following a configuration", "revision", config.Revision, "draining", config.Draining)
	if config.Draining {
		l.closeStreams(func(*Request) bool { return true })
	}
	if previous == nil || !equality.Semantic.DeepEqual(previous.Links, config.Links) {
		l.epoch++
		l.keepNewKindsShown(previous)
		l.relink(config.Links)
		if l.audience.Rebuilding() {
			l.goBlind()
		}
	} else if previous.DefaultShard != config.DefaultShard {
		l.epoch++
	}
	l.changed.signal()
	l.NotifyReportChanged()
}

// keepNewKindsShown ends the gains of the roots whose kind was no root kind before. The clients have had them
// as shared objects, so to hide them until they have settled would tell the clients that they had been deleted.
func (l *Tracker) keepNewKindsShown(previous *rules.Configuration) {
	if previous == nil {
		return
	}
	before := ownership.NewTable(previous.Links)
	for ref, r := range l.roots {
		if r.givenTo(l.shard) && !before.IsRoot(ref.Value().GroupKind) {
			r.interrupt()
			r.guard = nil // The rebuild that follows brings one.
			l.setStage(r, delivered)
		}
	}
}

// writable says whether a write to an open unit would be accepted.
func (l *Tracker) writable() bool { return l.synced && !l.blind && !l.config.Draining }

// goBlind shuts every unit's fence until the clients have rebuilt their caches. They relist one resource at
// a time, each after its own backoff, and so see half of any unit for a while. That is why all units get a guard.
func (l *Tracker) goBlind() {
	guard, settle, rebuilt := newGuard(), l.config.Settle.Duration, l.audience.Rebuild(l.alive)
	l.blind, l.rebuild = true, guard
	for _, r := range l.roots {
		if r.stage >= rootShown || r.stage >= showingChildren && r.guard == nil {
			r.guard = guard
		}
	}
	l.transitions.Go(func() {
		rebuilt.AwaitPrompt()
		if pause.For(l.alive, settle) {
			l.endBlindness(guard)
		}
		rebuilt.AwaitAll()
		l.relax(l.alive, guard)
	})
}

func (l *Tracker) endBlindness(guard *Guard) {
	l.mu.Lock()
	defer l.mu.Unlock()
	guard.noteOpened()
	if l.rebuild == guard { // The links may have changed again.
		l.blind = false
		l.log.Info("every watch has been rebuilt")
		l.changed.signal()
		l.NotifyReportChanged()
	}
}
