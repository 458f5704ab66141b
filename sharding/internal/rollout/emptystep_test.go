package rollout

import (
	"strings"
	"testing"

	"shardgate.dev/shardgate/rules"
)

// foretells checks that the preview finds a step empty, for this reason.
func (w *world) foretells(step int, why string) {
	w.t.Helper()
	preview, err := NewPreview(w.latest(), nil, w.snapshot())
	w.expect(err == nil && strings.Contains(preview.Steps[step-1].Empty, why), "the preview says "+why)
}

func TestNoGatePassesOnNothing(t *testing.T) {
	scenarios(t, map[string]func(*world){
		"a mistyped match stops the rollout until it is mended": func(w *world) {
			w.start(`{steps: [{count: 1}, {match: {namespaces: [stagign]}}, {percent: 100}]}`)
			w.foretells(2, "selects no unit of stable")
			w.after(60, "EmptyStep", 1)
			w.says("Step 2 of 3: its match selects no unit of stable")
			w.edit(`{steps: [{count: 1}, {match: {namespaces: [staging]}}, {percent: 100}]}`)
			w.after(60, "Completed", 7)
		},
		"a match of a root that is not the lead is named": func(w *world) {
			w.unit("s1").OtherRoots = []rules.Facts{{Lead: rules.RootReference{Name: "front"}}}
			w.start(`{steps: [{match: {names: [front]}}, {percent: 100}]}`)
			w.after(60, "EmptyStep", 0)
			w.says("front, but only the lead, Db staging/s1, counts")
		},
		"a match may stop holding once its units have moved": func(w *world) {
			w.stamp()
			w.run(1)
			w.start(`{steps: [{match: {version: "<2"}}]}`)
			w.after(60, "Completed", 7)
		},
		"a first step whose units are all kept for last": func(w *world) {
			w.start(`{steps: [{count: 1}, {percent: 100}], last: [{}]}`)
			w.foretells(1, "no unit has moved")
			w.after(60, "EmptyStep", 0)
		},
		"a first step whose units are all passed over": func(w *world) {
			w.setHealth(w.unit("s1"), false)
			w.start(`{steps: [{match: {names: [s1]}}, {percent: 100}]}`)
			w.after(60, "Blocked", 0)
			w.setHealth(w.unit("s1"), true)
			w.after(60, "Completed", 7)
		},
		"a gate whose only unit has gone tries another": func(w *world) {
			w.start(`{validationMode: manual, steps: [{count: 1}, {percent: 100}]}`)
			w.after(10, "AwaitingPromotion", 1)
			w.editRules(`{rules: [{name: a, hold: true, match: {names: [` + strings.TrimSuffix(w.moves[0], ">canary") + `]}}]}`)
			w.after(3, "Moving", 1)
			w.after(10, "AwaitingPromotion", 1)
		},
		"a freeze of every unit lets no step pass": func(w *world) {
			w.start(`{steps: [{count: 1, soak: 20s}, {percent: 100}]}`)
			w.after(10, "Soaking", 1)
			w.editRules(`{rules: [{name: freeze, hold: true}]}`)
			w.after(60, "Blocked", 0)
			w.says("is held")
			w.editRules(`{rules: []}`)
			w.after(15, "Soaking", 1)
			w.after(90, "Completed", 7)
		},
		"nor does one from before the start": func(w *world) {
			w.editRules(`{rules: [{name: freeze, hold: true}]}`)
			w.start(all)
			w.after(60, "Blocked", 0)
			w.editRules(`{rules: []}`)
			w.after(120, "Completed", 7)
		},
		"nor does a rule that takes every unit elsewhere": func(w *world) {
			w.start(`{steps: [{count: 1, soak: 20s}, {percent: 100}]}`)
			w.after(10, "Soaking", 1)
			w.editRules(`{rules: [{name: away, shard: v3}]}`)
			w.after(60, "Blocked", 0)
			w.says("is given to v3")
			w.editRules(`{rules: [{name: done, shard: canary}]}`)
			w.after(60, "Completed", 7)
		},
		"a match whose last unit is in flight counts, though an older controller kept no record": func(w *world) {
			w.stamp()
			w.run(1)
			w.start(`{maxInFlight: 7, steps: [{match: {version: "<2"}}, {percent: 100}]}`)
			w.after(5, "Moving", 7)
			w.latest().Status.MatchedStep = 0
			w.after(60, "Completed", 7)
		},
		"a fleet of no units completes, unless there is analysis": func(w *world) {
			w.units = nil
			w.answer = func(string) rules.AnalysisOutcome { return rules.AnalysisPassed }
			w.start(`{steps: [{percent: 100}], analysis: [{name: a, webhook: {url: "http://a"}}]}`)
			w.after(60, "EmptyStep", 0)
			w.edit(`{analysis: []}`)
			w.after(2, "Completed", 0)
		},
	})
}
