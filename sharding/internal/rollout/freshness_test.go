package rollout

import (
	"errors"
	"testing"
	"time"

	"shardgate.dev/shardgate/sharding/internal/units"
)

func TestHealthNeedsAWorkingOperator(t *testing.T) {
	scenarios(t, map[string]func(*world){
		"one that is absent misses the deadline": func(w *world) {
			w.operate = func(u *units.Unit) { u.Unattended = "nobody leads" }
			w.start(all)
			w.after(15, "WaitingForHealth", 1)
			w.after(15, reasonDeadline, 1)
			w.says("nobody leads")
		},
		"one that restarts between reports misses it too": func(w *world) {
			w.start(all)
			for range 15 {
				w.restartOperator()
				w.run(2)
			}
			w.after(0, reasonDeadline, 1)
			w.says("restarts count towards progressDeadline")
		},
		"the last report of a dead proxy proves nothing after it": func(w *world) {
			w.start(all)
			w.run(5)
			w.operator.Heard = w.now
			w.after(60, "Moving", 1)
			w.operator.Heard = time.Time{}
			w.after(60, "Completed", 7)
		},
		"a restart closes a gate until minHealthy has passed again": func(w *world) {
			w.start(`{validationMode: manual, steps: [{count: 1}, {percent: 100}]}`)
			w.after(10, "AwaitingPromotion", 1)
			w.restartOperator()
			w.after(3, "WaitingForHealth", 1)
			w.says("1 restart,")
			w.after(2, "AwaitingPromotion", 1)
		},
		"a restart starts the soak again": func(w *world) {
			w.start(`{steps: [{count: 1, soak: 30s}, {count: 2}]}`)
			w.after(30, "Soaking", 1)
			w.restartOperator()
			w.after(30, "Soaking", 1)
			w.after(20, "Completed", 2)
		},
	})
}

func TestNothingHappensOnUnknownHealth(t *testing.T) {
	scenarios(t, map[string]func(*world){
		"an outdated proxy stops the rollout, and does not fail it": func(w *world) {
			w.start(`{onFailure: Abort, steps: [{percent: 100}]}`)
			w.run(5)
			w.operator.Outdated = "operator-0"
			w.after(60, reasonHealthUnknown, 1)
			w.says("upgrade that proxy")
			w.operator.Outdated = ""
			w.restartOperator()
			w.after(60, "Completed", 7)
		},
		"a failing watch starts minHealthy again": func(w *world) {
			w.start(all)
			w.run(6)
			w.stale = errors.New("forbidden")
			w.after(60, reasonHealthUnknown, 1)
			w.stale = nil
			w.after(5, "Moving", 1)
			w.after(60, "Completed", 7)
		},
		"a time in which the units cannot be judged starts minHealthy again": func(w *world) {
			w.start(`{minHealthy: 10s, steps: [{percent: 100}]}`)
			w.after(6, "Moving", 1)
			w.now = w.now.Add(time.Minute)
			w.latest().Status = Advance(w.latest(), State{Rollouts: w.rollouts}, w.now).Status
			w.after(9, "Moving", 1)
			w.after(6, "Moving", 2)
		},
		"no unit passes on a stuck watch": func(w *world) {
			w.start(all)
			w.run(6)
			w.stuck = true
			w.after(60, "Moving", 1)
			w.expect(Advance(w.latest(), w.state(), w.now).Confirm, "a confirmation is asked for")
		},
		"no unit starts on a stuck watch": func(w *world) {
			w.stuck = true
			w.start(all)
			w.after(60, "Moving", 0)
		},
		"no gate opens on a stuck watch": func(w *world) {
			w.start(`{validationMode: manual, steps: [{count: 1}, {percent: 100}]}`)
			w.run(10)
			w.stuck = true
			w.run(10)
			w.edit(`{promote: 1}`)
			w.after(60, "Confirming", 1)
			w.expect(w.latest().Status.Step == 1, "step 1 has not passed")
		},
	})
}
