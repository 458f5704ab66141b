package rollout

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/analysis"
	"shardgate.dev/shardgate/sharding/internal/units"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// world models the controller and the operators around the rollouts of one ShardRules, a second at a time.
// A handover takes one second, and the fence opens in the next.
type world struct {
	t        failer
	now      time.Time
	spec     rules.ShardRulesSpec
	policy   *rules.Policy
	units    []units.Unit
	rollouts []rules.ShardRollout
	mode     rules.ValidationMode
	// blind has shards, and shard/namespace pairs, that are not watched.
	blind map[string]bool
	// operate is what a shard's operator does to a unit that it may write.
	operate func(*units.Unit)
	// answer gives the verdict of each attempt.
	answer   func(name string) rules.AnalysisOutcome
	verdicts map[AttemptID]analysis.Verdict
	// told has the moved units that came with the latest attempt.
	told []rules.RootReference
	// operator is what the proxies of every shard report. A zero Heard stands for now.
	operator units.Operator
	// stale is the failure of the watch of roots. While stuck is set, no confirmation ends.
	stale        error
	stuck        bool
	confirmation Confirmation
	// moves has every change of shard, as name>shard.
	moves []string
}

// newWorld takes units as namespace/name. They start healthy, in stable.
func newWorld(t failer, names ...string) *world {
	w := &world{t: t, now: time.Unix(1e9, 0), blind: map[string]bool{}, operate: func(*units.Unit) {}, verdicts: map[AttemptID]analysis.Verdict{}}
	w.restartOperator()
	w.editRules(`{shards: [{name: stable}, {name: canary}, {name: v3}], defaultShard: stable, roots: [{group: example.com, kind: Db}], versioning: {annotation: v}}`)
	for _, name := range names {
		w.create(name)
	}
	w.run(2)
	return w
}

func fleetOf(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("prod/db%d", i))
	}
	return names
}

func decode[T any](t failer, text string, into *T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), into); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
}

func (w *world) editRules(patch string) {
	w.t.Helper()
	decode(w.t, patch, &w.spec)
	var err error
	if w.policy, err = w.spec.Compile(); err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) create(path string) {
	namespace, name, _ := strings.Cut(path, "/")
	lead := rules.RootReference{GroupKind: rules.GroupKind{Group: "example.com", Kind: "Db"}, Namespace: namespace, Name: name}
	w.units = append(w.units, units.Unit{
		Facts: rules.Facts{Lead: lead, Content: &rules.Content{JSON: []byte(`{}`)}}, Roots: []rules.RootReference{lead},
		New: true, Healthy: true, Created: w.now,
		Watched: func(shard string) bool { return !w.blind[shard] && !w.blind[shard+"/"+namespace] },
	})
}

func (w *world) unit(name string) *units.Unit {
	return &w.units[slices.IndexFunc(w.units, func(u units.Unit) bool { return u.Lead.Name == name })]
}

func (w *world) setHealth(unit *units.Unit, healthy bool) {
	if unit.Healthy != healthy {
		unit.Healthy, unit.HealthChanged = healthy, w.now
	}
}

// stamp makes each operator record its version.
func (w *world) stamp() {
	versions := map[string]string{"stable": "1.0.0", "canary": "2.0.0", "v3": "3.0.0"}
	w.operate = func(unit *units.Unit) { unit.Version = semver.MustParse(versions[unit.Shard]) }
}

// start adds a rollout from stable to canary, with a minHealthy of 3s and a deadline of 20s, unless the spec differs.
func (w *world) start(spec string) {
	w.t.Helper()
	r := rules.ShardRollout{}
	r.Name = fmt.Sprintf("r%d", len(w.rollouts)+1)
	r.UID = types.UID("uid-" + r.Name)
	w.rollouts = append(w.rollouts, r)
	w.edit(`{shardRules: dbs, from: stable, to: canary, minHealthy: 3s, progressDeadline: 20s}`)
	w.edit(spec)
}

func (w *world) latest() *rules.ShardRollout { return &w.rollouts[len(w.rollouts)-1] }

func (w *world) edit(patch string) {
	w.t.Helper()
	decode(w.t, patch, &w.latest().Spec)
	w.latest().Generation++
}

func (w *world) snapshot() *units.Snapshot {
	operator := w.operator
	if operator.Heard.IsZero() {
		operator.Heard = w.now
	}
	operators := map[string]units.Operator{"stable": operator, "canary": operator, "v3": operator}
	return &units.Snapshot{Policy: w.policy, Units: slices.Clone(w.units), Operators: operators, Stale: w.stale}
}

func (w *world) state() State {
	if !w.stuck {
		w.confirmation = Confirmation{Began: w.now, Ended: w.now}
	}
	return State{Fleet: w.snapshot(), Rollouts: w.rollouts, DefaultMode: w.mode, Verdicts: w.verdicts, Confirmation: w.confirmation}
}

// restartOperator is a restart that falls between two reports.
func (w *world) restartOperator() { w.operator.Runs = []string{w.now.String()} }

func (w *world) run(seconds int) {
	for range seconds {
		w.now = w.now.Add(time.Second)
		w.judge()
		w.advance()
	}
}

func (w *world) judge() {
	chain := NewChain(w.rollouts)
	for i := range w.units {
		unit := &w.units[i]
		if unit.Doubt != nil {
			unit.Ruled, unit.Target = rules.Decision{Shard: unit.Shard}, units.Placement{Shard: unit.Shard, Rollouts: unit.Rollouts}
			unit.Proposed = unit.Target
		} else {
			unit.Ruled, _ = w.policy.Decide(unit.Facts)
			unit.Pins = w.policy.PinsOn(unit.Roots...)
			unit.Proposed = chain.Override(w.policy, unit, units.Placement{Shard: unit.Ruled.Shard, Rollouts: unit.Rollouts})
			unit.Target, unit.Awaited = unit.Proposed, ""
			if len(unit.Pins) > 0 {
				unit.Target.Shard = unit.Pins[0].Shard
			} else if unit.Busy != "" && unit.Shard != unit.Target.Shard {
				unit.Target.Shard, unit.Awaited = unit.Shard, "its operation to end"
			}
		}
		unit.Rollouts = unit.Target.Rollouts
		switch {
		case unit.New:
			unit.New, unit.Former, unit.Shard = false, "", unit.Target.Shard
		case unit.Shard != unit.Target.Shard && !unit.Moving:
			unit.Moving, unit.MayWrite = true, false
		case unit.Moving:
			if unit.Shard != unit.Target.Shard {
				w.moves = append(w.moves, unit.Lead.Name+">"+unit.Target.Shard)
			}
			unit.Moving, unit.Shard = false, unit.Target.Shard
		case unit.Shard != "":
			unit.MayWrite = true
			w.operate(unit)
		}
		unit.Leaving = unit.Moving
	}
}

// advance passes each status through JSON, so every second is a restart of the controller.
func (w *world) advance() {
	for i := range w.rollouts {
		next := Advance(&w.rollouts[i], w.state(), w.now)
		stored, _ := json.Marshal(next.Status)
		w.rollouts[i].Status = rules.ShardRolloutStatus{}
		if err := json.Unmarshal(stored, &w.rollouts[i].Status); err != nil {
			w.t.Fatalf("%v", err)
		}
		w.rollouts[i].Annotations = map[string]string{ProgressAnnotation: Progress(&w.rollouts[i])}
		for _, turn := range next.Due {
			w.told = next.Moved
			w.verdicts[turn] = analysis.Verdict{Outcome: w.answer(turn.Analysis), Message: "as scripted"}
		}
	}
}

func (w *world) count(shard string) (n int) {
	for _, unit := range w.units {
		if unit.Shard == shard {
			n++
		}
	}
	return n
}

func (w *world) reason() string {
	return meta.FindStatusCondition(w.latest().Status.Conditions, rules.ConditionReady).Reason
}

// says checks the latest rollout's Ready message.
func (w *world) says(text string) {
	w.t.Helper()
	w.expect(strings.Contains(meta.FindStatusCondition(w.latest().Status.Conditions, rules.ConditionReady).Message, text), "the status says "+text)
}

// after runs for some seconds, then checks the latest rollout's Ready reason and the number of units in canary.
func (w *world) after(seconds int, reason string, inCanary int) {
	w.t.Helper()
	w.run(seconds)
	if w.reason() != reason || w.count("canary") != inCanary {
		status, _ := yaml.Marshal(w.latest().Status)
		w.t.Fatalf("got %s with %d in canary, want %s with %d; moves: %v\n%s", w.reason(), w.count("canary"), reason, inCanary, w.moves, status)
	}
}

func (w *world) expectIn(shard string, names ...string) {
	w.t.Helper()
	for _, name := range names {
		if got := w.unit(name).Shard; got != shard {
			w.t.Fatalf("%s is in %q, want %q; moves: %v", name, got, shard, w.moves)
		}
	}
}

func (w *world) expect(holds bool, what string) {
	w.t.Helper()
	if !holds {
		status, _ := yaml.Marshal(w.latest().Status)
		w.t.Fatalf("it is not so that %s; moves: %v\n%s", what, w.moves, status)
	}
}

func (w *world) passedOver(reason string) bool {
	return slices.ContainsFunc(w.latest().Status.PassedOver, func(u rules.UnitPassedOver) bool { return u.Reason == reason })
}
