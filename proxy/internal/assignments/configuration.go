package assignments

import (
	"k8s.io/apimachinery/pkg/api/equality"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
)

// Configuration returns the configuration in force, which callers must not change.
func (t *Tracker) Configuration() *rules.Configuration {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.config
}

// Epoch counts the changes of the links and of the default shard. A caller reads it before it resolves
// a write's roots, and passes it to BeginWrite, which reports whether it has changed since.
func (t *Tracker) Epoch() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.epoch
}

// Configure applies a configuration that the controller has published.
func (t *Tracker) Configure(config *rules.Configuration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.config
	if previous != nil && previous.Revision == config.Revision {
		return
	}
	t.config = config
	t.log.Info("following a configuration", "revision", config.Revision, "draining", config.Draining)
	if config.Draining {
		t.closeStreams(func(*Request) bool { return true })
	}
	if previous == nil || !equality.Semantic.DeepEqual(previous.Links, config.Links) {
		t.epoch++
		clientsAreNew := t.dismissForLinks(previous)
		t.keepNewKindsShown(previous)
		t.relink(config.Links)
		if t.views.NeedsRelist() && !clientsAreNew {
			t.beginRelist()
		}
	} else if previous.DefaultShard != config.DefaultShard {
		t.epoch++
	}
	t.dismissAfterOutage()
	t.writableChanged.signal()
	t.NotifyReportChanged()
}

// keepNewKindsShown skips the gain of each root whose kind has only now become a root kind. The clients already
// have these as shared objects, and would take them for deleted if they were hidden until they had settled.
func (t *Tracker) keepNewKindsShown(previous *rules.Configuration) {
	if previous == nil {
		return
	}
	before := ownership.NewTable(previous.Links)
	for ref, r := range t.roots {
		if r.givenTo(t.shard) && !before.IsRoot(ref.Value().GroupKind) {
			r.interrupt()
			r.guard = nil // The relist that follows gives it a guard.
			t.setStage(r, delivered)
		}
	}
}

// writable says whether a write to a unit with an open fence would be accepted.
func (t *Tracker) writable() bool { return t.synced && !t.relisting && !t.config.Draining }

// beginRelist shuts every fence until the clients have listed everything again. They list one resource at a time,
// each after its own back-off, so they can see half of any unit meanwhile. That is why every unit gets a guard.
func (t *Tracker) beginRelist() {
	guard, settle, relisted := newGuard(), t.config.Settle.Duration, t.views.RequestRelist(t.lifetime)
	t.relisting, t.relistGuard = true, guard
	for _, r := range t.roots {
		if r.stage >= rootShown || r.stage >= showingChildren && r.guard == nil {
			r.guard = guard
		}
	}
	t.transitions.Go(func() {
		relisted.AwaitUnlessOverdue()
		if pause.For(t.lifetime, settle) {
			t.endRelist(guard)
		}
		relisted.AwaitAll()
		t.noteDeliveredAfterLag(t.lifetime, guard)
	})
}

// endRelist opens the fences again, unless a later change of links has started another relist.
func (t *Tracker) endRelist(guard *Guard) {
	t.mu.Lock()
	defer t.mu.Unlock()
	guard.noteOpened()
	if t.relistGuard == guard {
		t.relisting = false
		t.log.Info("every watch has been rebuilt")
		t.writableChanged.signal()
		t.NotifyReportChanged()
	}
}
