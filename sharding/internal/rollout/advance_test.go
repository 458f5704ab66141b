package rollout

import (
	"strings"
	"testing"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const all = `{steps: [{percent: 100}]}`

func scenarios(t *testing.T, cases map[string]func(*world)) {
	for name, scenario := range cases {
		t.Run(name, func(t *testing.T) {
			scenario(newWorld(t, "staging/s1", "staging/s2", "prod/p1", "prod/p2", "prod/p3", "prod/gold", "prod/vault"))
		})
	}
}

func TestStepsAndGates(t *testing.T) {
	scenarios(t, map[string]func(*world){
		"steps are cumulative, and a promotion opens one gate": func(w *world) {
			w.start(`{validationMode: manual, steps: [{match: {namespaces: [staging]}, soak: 1h}, {count: 3}, {percent: 50}, {percent: 100}]}`)
			w.after(30, "AwaitingPromotion", 2)
			w.expectIn("canary", "s1", "s2")
			w.edit(`{promote: 2}`)
			w.after(30, "AwaitingPromotion", 2)
			for range 2 {
				w.edit(`{promote: 1}`)
				w.after(30, "AwaitingPromotion", 3)
			}
			w.edit(`{promote: 2}`)
			w.after(30, "AwaitingPromotion", 4)
			w.edit(`{promote: 3}`)
			w.after(30, "Completed", 7)
		},
		"the controller's mode is the default": func(w *world) {
			w.mode = rules.ValidationManual
			w.start(`{steps: [{count: 1}, {percent: 100}]}`)
			w.after(60, "AwaitingPromotion", 1)
			w.edit(`{validationMode: auto}`)
			w.after(60, "Completed", 7)
		},
		"the soak starts when the step is healthy": func(w *world) {
			w.start(`{steps: [{count: 1, soak: 10s}, {count: 2}]}`)
			w.after(6, "Moving", 1)
			w.after(1, "Soaking", 1)
			w.after(9, "Soaking", 1)
			w.after(1, "Moving", 1)
			w.after(20, "Completed", 2)
		},
		"last waits for the final step, group by group": func(w *world) {
			w.start(`{validationMode: manual, maxInFlight: 9, steps: [{match: {}}, {percent: 100}], last: [{names: [gold, vault]}, {names: [vault]}]}`)
			w.after(30, "AwaitingPromotion", 5)
			w.edit(`{promote: 1}`)
			w.after(7, "Moving", 6)
			w.expectIn("stable", "vault")
			w.after(30, "Completed", 7)
		},
		"last applies if any root matches": func(w *world) {
			w.unit("s1").OtherRoots = []rules.Facts{{Lead: rules.RootReference{Name: "front"}, Labels: map[string]string{"tier": "critical"}}}
			w.start(`{validationMode: manual, steps: [{match: {}}, {percent: 100}], last: [{objectSelector: {matchLabels: {tier: critical}}}]}`)
			w.after(60, "AwaitingPromotion", 6)
			w.expectIn("stable", "s1")
		},
		"a gate is not reached while a moved unit is unhealthy": func(w *world) {
			w.start(`{validationMode: manual, steps: [{match: {names: [s1]}}, {percent: 100}]}`)
			w.after(10, "AwaitingPromotion", 1)
			w.setHealth(w.unit("s1"), false)
			w.after(1, "WaitingForHealth", 1)
			w.setHealth(w.unit("s1"), true)
			w.after(3, "WaitingForHealth", 1)
			w.after(1, "AwaitingPromotion", 1)
		},
		"units that the rules give elsewhere are left alone": func(w *world) {
			w.editRules(`{rules: [{name: a, match: {names: [p1]}, shard: v3}, {name: b, match: {names: [p2]}, hold: true}]}`)
			w.start(all)
			w.after(60, "Completed", 5)
			w.expect(w.latest().Status.Units == rules.RolloutUnits{Total: 5, Moved: 5}, "only stable's units count")
		},
		"pause and resume": func(w *world) {
			w.start(all)
			w.run(1)
			w.edit(`{paused: true}`)
			w.after(60, "Paused", 1)
			w.edit(`{paused: false}`)
			w.after(60, "Completed", 7)
		},
		"a deletion stops the moves and keeps the moved": func(w *world) {
			w.start(all)
			w.run(1)
			w.latest().DeletionTimestamp = &metav1.Time{Time: w.now}
			w.after(60, "Deleting", 1)
			w.expect(NewChain(w.rollouts).needed("r1", w.snapshot()), "the rollout is needed")
			w.edit(`{abort: true}`)
			w.after(10, "Aborted", 0)
			w.expect(!NewChain(w.rollouts).needed("r1", w.snapshot()), "the rollout can go")
		},
	})
}

func TestObstacles(t *testing.T) {
	scenarios(t, map[string]func(*world){
		"an unhealthy unit is passed over, and blocks last and completion": func(w *world) {
			w.setHealth(w.unit("s1"), false)
			w.start(`{steps: [{match: {namespaces: [staging]}}, {percent: 100}], last: [{names: [gold]}]}`)
			w.after(100, "Blocked", 5)
			w.expectIn("stable", "s1", "gold")
			w.expect(w.passedOver(reasonUnhealthy), "it is reported")
			w.setHealth(w.unit("s1"), true)
			w.after(30, "Completed", 7)
		},
		"another unit stands in for an unhealthy one": func(w *world) {
			for i := range w.units {
				w.setHealth(&w.units[i], w.units[i].Lead.Name == "p2")
			}
			w.start(`{validationMode: manual, steps: [{count: 1}, {percent: 100}]}`)
			w.after(30, "AwaitingPromotion", 1)
			w.expectIn("canary", "p2")
		},
		"a move that a doubt has called off must be admitted again": func(w *world) {
			w.start(`{steps: [{match: {names: [p1]}}]}`)
			w.run(2)
			w.unit("p1").Doubt = errDoubt
			w.edit(`{paused: true}`)
			w.run(5)
			w.unit("p1").Doubt = nil
			w.after(30, "Paused", 0)
			w.edit(`{paused: false}`)
			w.after(30, "Completed", 1)
		},
		"no step passes while the new operator does not watch": func(w *world) {
			w.blind["canary"], w.blind["canary/prod"] = true, true
			w.start(`{steps: [{count: 1}, {percent: 100}]}`)
			w.after(60, "Blocked", 0)
			w.expect(w.latest().Status.Step == 1 && w.passedOver(reasonUnwatched), "step 1 waits")
			w.blind["canary"] = false
			w.after(60, "Blocked", 2)
		},
		"a version that the new shard does not accept": func(w *world) {
			w.editRules(`{shards: [{name: stable}, {name: canary, accepts: ">=1.0"}]}`)
			w.unit("p1").Version = semver.MustParse("0.8.0")
			w.start(all)
			w.after(60, "Blocked", 6)
			w.expect(w.passedOver(reasonNotAccepted), "it is reported")
		},
		"a last group that cannot tell keeps the unit": func(w *world) {
			w.start(`{steps: [{percent: 100}], last: [{names: [gold], expression: "self.spec.critical"}]}`)
			w.after(60, "Blocked", 6)
			w.expect(w.passedOver(reasonInDoubt), "it is reported")
		},
	})
}

func TestHealth(t *testing.T) {
	breakCanary := func(w *world) { w.operate = func(u *units.Unit) { w.setHealth(u, u.Shard != "canary") } }
	scenarios(t, map[string]func(*world){
		"a bad version is paused, and resumed once mended": func(w *world) {
			breakCanary(w)
			w.start(`{maxInFlight: 2, steps: [{percent: 100}]}`)
			w.after(23, "WaitingForHealth", 2)
			w.after(1, reasonDeadline, 2)
			w.edit(`{retry: 1}`)
			w.after(20, "WaitingForHealth", 2)
			w.after(1, reasonDeadline, 2)
			w.operate = func(u *units.Unit) { w.setHealth(u, true) }
			w.after(60, reasonDeadline, 2)
			w.edit(`{retry: 2}`)
			w.after(60, "Completed", 7)
		},
		"a bad version is aborted, though its units never heal": func(w *world) {
			w.operate = func(u *units.Unit) { w.setHealth(u, u.Healthy && u.Shard != "canary") }
			w.start(`{maxInFlight: 2, onFailure: Abort, steps: [{percent: 100}]}`)
			w.after(40, "Aborted", 0)
			w.expect(len(w.moves) == 4 && w.latest().Status.Retired, "two went and came back")
		},
		"green counts only once the new shard may write": func(w *world) {
			w.operate = func(u *units.Unit) { u.MayWrite = u.Shard != "canary" }
			w.start(`{minHealthy: 0s, steps: [{percent: 100}]}`)
			w.after(30, reasonDeadline, 1)
		},
		"a flap between two looks restarts minHealthy": func(w *world) {
			w.operate = func(u *units.Unit) { u.HealthChanged = w.now }
			w.start(all)
			w.after(15, "Moving", 1)
		},
		"a relapse stops the moves, then fails": func(w *world) {
			w.start(`{validationMode: manual, maxInFlight: 3, steps: [{match: {names: [s1]}}, {percent: 100}]}`)
			w.after(10, "AwaitingPromotion", 1)
			w.setHealth(w.unit("s1"), false)
			w.edit(`{promote: 1}`)
			w.after(15, "WaitingForHealth", 1)
			w.after(10, reasonDeadline, 1)
		},
		"a unit that the new shard is still building stops no move": func(w *world) {
			w.start(`{validationMode: manual, progressDeadline: 1h, steps: [{match: {namespaces: [staging]}}, {percent: 100}], promote: 1}`)
			w.run(16)
			w.create("staging/fresh")
			w.setHealth(w.unit("fresh"), false)
			w.after(60, "Moving", 8)
			w.setHealth(w.unit("fresh"), true)
			w.after(1, "Completed", 8)
		},
	})
}

func TestAnalysis(t *testing.T) {
	const spec = `{steps: [{count: 1}, {count: 2}], analysis: [{name: a, retries: 2, interval: 5s, webhook: {url: "http://a"}}]}`
	script := func(w *world, outcomes ...rules.AnalysisOutcome) {
		w.answer = func(string) rules.AnalysisOutcome {
			w.expect(len(outcomes) > 0, "no more attempts are made")
			next := outcomes[0]
			outcomes = outcomes[1:]
			return next
		}
		w.start(spec)
	}
	scenarios(t, map[string]func(*world){
		"each step has its own verdict": func(w *world) {
			script(w, rules.AnalysisError, rules.AnalysisError, rules.AnalysisRunning, rules.AnalysisPassed, rules.AnalysisFailed)
			w.after(20, "Analysing", 1)
			w.after(60, reasonAnalysis, 2)
		},
		"errors are retried, then fail, and a resume starts afresh": func(w *world) {
			script(w, rules.AnalysisError, rules.AnalysisError, rules.AnalysisError, rules.AnalysisPassed, rules.AnalysisPassed)
			w.after(60, reasonAnalysis, 1)
			w.expect(strings.Contains(w.latest().Status.Analysis[0].Message, "3 attempts"), "the result is in the status")
			w.edit(`{retry: 1}`)
			w.after(60, "Completed", 2)
		},
		"a promotion does not stand in for it": func(w *world) {
			script(w, rules.AnalysisFailed)
			w.edit(`{validationMode: manual, promote: 1, onFailure: Abort}`)
			w.after(60, "Aborted", 0)
		},
	})
}

func TestRefusals(t *testing.T) {
	for spec, want := range map[string]string{
		`{to: canry, steps: [{count: 1}]}`:                                `unknown shard "canry": ShardRules dbs has stable, canary, v3`,
		`{steps: [{percent: 50}, {count: 1}, {percent: 25}]}`:             "step 3 goes backwards",
		`{steps: [{count: 5, percent: 5}]}`:                               "step 1 needs exactly one",
		`{steps: [{count: 5}, {count: 2}]}`:                               "step 2 goes backwards",
		`{steps: [{percent: 100}, {match: {}}]}`:                          "step 2 goes backwards",
		`{steps: [{match: {kinds: [Pod]}}]}`:                              "not a root kind",
		`{steps: [{count: 1}], last: [{expression: "self."}]}`:            "group 1 of last",
		`{steps: [{count: 1}], analysis: [{name: a, webhook: {url: x}}]}`: "analysis a: webhook.url",
	} {
		w := newWorld(t, fleetOf(3)...)
		w.start(spec)
		w.run(10)
		accepted := meta.FindStatusCondition(w.latest().Status.Conditions, rules.ConditionAccepted)
		w.expect(accepted.Status == metav1.ConditionFalse && strings.Contains(accepted.Message, want) && len(w.moves) == 0, "it is refused with "+want)
		_, err := NewPreview(w.latest(), nil, w.snapshot())
		w.expect(err != nil && strings.Contains(err.Error(), want), "the preview says "+want)
	}
}

func TestACompetitorWaitsForAPerson(t *testing.T) {
	w := newWorld(t, fleetOf(3)...)
	w.start(all)
	w.start(`{from: canary, to: v3, onFailure: Abort, steps: [{percent: 100}]}`)
	w.after(60, reasonCompeting, 3)
	w.edit(`{retry: 1}`)
	w.after(60, "Completed", 0)
}
