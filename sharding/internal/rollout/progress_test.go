package rollout

import (
	"slices"
	"testing"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// restore gives every rollout a new UID and no status, and forgets the moves so far.
func (w *world) restore() {
	for i := range w.rollouts {
		r := &w.rollouts[i]
		r.UID, r.Status = r.UID+"-restored", rules.ShardRolloutStatus{}
	}
	w.moves = nil
}

// stillAfter is after, with a check that nothing has moved.
func (w *world) stillAfter(seconds int, reason string, inCanary int) {
	w.t.Helper()
	w.after(seconds, reason, inCanary)
	w.expect(len(w.moves) == 0, "nothing has moved")
}

func TestRestore(t *testing.T) {
	const gated = `{validationMode: manual, promote: 1, steps: [{count: 1}, {count: 3}, {percent: 100}]}`
	scenarios(t, map[string]func(*world){
		"at a gate, twice": func(w *world) {
			w.start(gated)
			w.run(30)
			for range 2 {
				w.restore()
				w.stillAfter(30, "AwaitingPromotion", 3)
			}
			w.edit(`{promote: 2}`)
			w.after(60, "Completed", 7)
		},
		"with the roots": func(w *world) {
			w.start(gated)
			w.run(30)
			w.restore()
			for i := range w.units {
				unit := &w.units[i]
				unit.New, unit.Former, unit.Shard = true, unit.Shard, ""
			}
			w.stillAfter(30, "AwaitingPromotion", 3)
		},
		"of a chain": func(w *world) {
			w.start(`{steps: [{count: 4}]}`)
			w.run(30)
			w.start(`{from: canary, to: v3, steps: [{count: 1}]}`)
			w.run(30)
			w.restore()
			w.stillAfter(30, "Completed", 3)
			w.expect(!slices.ContainsFunc(w.units, func(u units.Unit) bool { return u.Target.Awaited != "" }), "no unit is stranded")
		},
		"of a rollout that failed": func(w *world) {
			w.answer = func(string) rules.AnalysisOutcome { return rules.AnalysisFailed }
			w.start(`{steps: [{count: 1}, {percent: 100}], analysis: [{name: a, webhook: {url: "http://a"}}]}`)
			w.after(30, reasonAnalysis, 1)
			w.answer = func(string) rules.AnalysisOutcome { return rules.AnalysisPassed }
			w.restore()
			w.stillAfter(30, reasonAnalysis, 1)
		},
		"of a rollout that aborted itself": func(w *world) {
			w.operate = func(u *units.Unit) { w.setHealth(u, u.Shard != "canary") }
			w.start(`{onFailure: Abort, steps: [{percent: 100}]}`)
			w.after(60, "Aborted", 0)
			w.restore()
			w.stillAfter(30, "Aborted", 0)
		},
		"of the assignments before the rollout": func(w *world) {
			w.start(gated)
			w.run(30)
			w.restore()
			backup := w.rollouts
			w.rollouts = nil
			w.run(30)
			w.rollouts = backup
			w.expect(len(NewChain(w.rollouts).Misplaced(w.snapshot())) == 3, "the stranded units are judged again")
			w.stillAfter(30, "AwaitingPromotion", 3)
		},
		"with no record of progress, waits for a person and then adopts its units": func(w *world) {
			w.start(gated)
			w.run(30)
			w.restore()
			w.edit(`{retry: 1}`)
			w.latest().Annotations, w.latest().Finalizers = nil, []string{rules.RolloutFinalizer}
			w.stillAfter(30, reasonRestored, 3)
			w.edit(`{retry: 2}`)
			w.stillAfter(30, "AwaitingPromotion", 3)
			w.edit(`{abort: true}`)
			w.after(3, "Aborting", 2)
		},
		"an edited copy is a new rollout": func(w *world) {
			w.start(all)
			w.after(60, "Completed", 7)
			w.start(`{from: canary, to: v3, validationMode: manual, steps: [{count: 1}, {percent: 100}]}`)
			w.latest().Annotations = w.rollouts[0].Annotations
			w.after(30, "AwaitingPromotion", 6)
		},
	})
}
