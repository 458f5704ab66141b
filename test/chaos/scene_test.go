package chaos

import (
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/test/harness"
)

// scene is a small world for a window that random faults seldom hit: one unit of two roots, which stable may write.
type scene struct {
	*world
	unit           *unit
	stable, canary *operator
}

// longEnough is how long a fault is kept up for the product to get it wrong. A handover takes a fraction of it.
const longEnough = 4 * time.Second

// play runs a script in parallel with the others, and then judges its record.
func play(t *testing.T, name string, settle time.Duration, script func(*testing.T, *scene)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		c := harness.Shared(t)
		c.Controller(t)
		s := &scene{world: newWorld(t, c)}
		s.unit = s.addUnit(t, &unit{namespace: s.addNamespace(t, "tenant"), name: "db", paired: true})
		s.createRules(t, settle, []string{harness.Stable, harness.Canary})
		s.stable, s.canary = s.addOperator(t, harness.Stable), s.addOperator(t, harness.Canary)
		c.WaitReady(t, s.name)
		s.stable.awaitWrite(t, s.unit.lead())

		defer s.judge(t)
		script(t, s)
		if s.awaitRecord(t); !t.Failed() {
			s.awaitViews(t)
		}
	})
}

// startMove sends the unit to canary, and waits until its drain has begun.
func (s *scene) startMove(t *testing.T) {
	t.Helper()
	s.route(t, harness.NamespacesTo(harness.Canary, s.unit.namespace))
	s.awaitDrain(t, s.unit, harness.Stable)
}

func (s *scene) move(t *testing.T) {
	t.Helper()
	s.startMove(t)
	s.awaitShard(t, s.unit, harness.Canary)
}
