package rollout

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Masterminds/semver/v3"
	"pgregory.net/rapid"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

var namespaces = rapid.SampledFrom([]string{"dev", "prod", "gold", "vault"})

// The groups of last in drawRollout.
var lastGroup = map[string]int{"gold": 1, "vault": 2}

func drawRollout(t *rapid.T) *world {
	var names []string
	for i, namespace := range rapid.SliceOfN(namespaces, 0, 12).Draw(t, "namespaces") {
		names = append(names, fmt.Sprintf("%s/db%d", namespace, i))
	}
	var list []string
	count, percent := 1, 1
	for _, kind := range rapid.SliceOfN(rapid.IntRange(0, 2), 0, 3).Draw(t, "steps") {
		count, percent = rapid.IntRange(count, 9).Draw(t, "count"), rapid.IntRange(percent, 99).Draw(t, "percent")
		list = append(list, []string{
			fmt.Sprintf("{count: %d}", count), fmt.Sprintf("{percent: %d, soak: 2s}", percent), "{match: {namespaces: [" + namespaces.Draw(t, "match") + "]}}",
		}[kind])
	}
	w := newWorld(t, names...)
	w.editRules(`{shards: [{name: stable, accepts: "<2"}, {name: canary, accepts: ">=1"}]}`)
	w.start(fmt.Sprintf(`{steps: [%s], last: [{namespaces: [gold]}, {namespaces: [vault]}], maxInFlight: %d, validationMode: %s}`,
		strings.Join(append(list, "{percent: 100}"), ","), rapid.IntRange(1, 4).Draw(t, "maxInFlight"), rapid.SampledFrom([]string{"auto", "manual"}).Draw(t, "mode")))
	return w
}

// finish does what a person would to see the rollout through.
func (w *world) finish() {
	for i := 0; !w.latest().Status.Phase.Final(); i++ {
		w.expect(i < 1000, "the rollout ends")
		w.dropEmptyStep()
		w.edit(fmt.Sprintf(`{paused: false, promote: %d, retry: %d}`, w.latest().Status.Step, w.latest().Status.Failures))
		w.run(1)
	}
}

// dropEmptyStep does what the status asks for when a step has nothing to try.
func (w *world) dropEmptyStep() {
	if r := w.latest(); r.Status.Step > 0 && w.reason() == "EmptyStep" {
		r.Spec.Steps = slices.Delete(r.Spec.Steps, int(r.Status.Step-1), int(r.Status.Step))
	}
}

// The versions that a unit may be given: one that both shards accept, one that only stable does, and one that only canary does.
var shared, tooOld, tooNew = semver.MustParse("1.0.0"), semver.MustParse("0.5.0"), semver.MustParse("2.0.0")

// referee judges each move by the world's own record, and not by the status.
type referee struct {
	*world
	// unproven has the moved units that have not been healthy in canary for minHealthy, and since when each is.
	unproven map[string]time.Time
	admitted map[string]bool
}

// disturb makes a unit doubted or unaccepted, or ends that. It never has the unit's own shard refuse it,
// since the rules then move it at once, with or without a rollout.
func (r *referee) disturb(unit *units.Unit, how int) {
	switch {
	case how == 0:
		unit.Doubt = errDoubt
	case how == 1 && unit.Shard == "stable":
		unit.Version = tooOld
	case how == 1 && unit.Shard == "canary":
		unit.Version = tooNew
	default:
		unit.Doubt, unit.Version = nil, shared
	}
}

func (r *referee) second() {
	before := *r.latest().DeepCopy()
	r.run(1)
	status, limit := &r.latest().Status, int(before.Spec.MaxInFlight)
	for name, since := range r.unproven {
		switch unit := r.unit(name); {
		case unit.Shard == "stable" && (unit.Doubt != nil || unit.Version == tooOld): // Its move is called off.
			delete(r.unproven, name)
			delete(r.admitted, name)
		case unit.Shard != "canary" || !unit.MayWrite || !unit.Healthy:
			r.unproven[name] = time.Time{}
		case since.IsZero():
			r.unproven[name] = r.now
		case r.now.Sub(since) >= before.Spec.MinHealthy.Duration:
			delete(r.unproven, name)
		}
	}
	for _, flight := range status.InFlight {
		if name := flight.Lead.Name; flight.State == rules.FlightMoving && !r.admitted[name] {
			r.checkAdmission(name, &before)
			r.admitted[name], r.unproven[name] = true, time.Time{}
		}
	}
	moving := 0
	for _, unit := range r.units {
		if unit.Moving {
			moving++
			r.expect(r.admitted[unit.Lead.Name] || status.Aborting || status.Phase == rules.PhaseCompleted, "only admitted units move")
			r.expect(unit.Doubt == nil && r.policy.Accepts(unit.Target.Shard, unit.Facts), "no unit moves in doubt, or to a shard that refuses it")
		}
		if status.Phase == rules.PhaseAborted && !before.Status.Phase.Final() && unit.Shard == "canary" {
			r.expect(unit.Version == tooNew, "an abort leaves only what stable refuses")
		}
	}
	r.expect(len(r.unproven) <= limit && (moving <= limit || status.Phase == rules.PhaseCompleted), "maxInFlight holds")
	r.expect(status.Units.Moved+status.Units.InFlight+status.Units.Pending+status.Units.PassedOver == status.Units.Total, "the counts add up")
	if before.Spec.ValidationMode == rules.ValidationManual && before.Status.Step > 0 && status.Step != before.Status.Step {
		r.expect(status.Step == before.Status.Step+1 && before.Spec.Promote == before.Status.Step, "each gate has its promotion")
	}
}

func (r *referee) checkAdmission(name string, before *rules.ShardRollout) {
	unit := r.unit(name)
	r.expect(unit.Healthy && unit.Watched("canary") && unit.Doubt == nil && unit.Version != tooOld, name+" is fit to move")
	r.expect(!before.Spec.Paused && !before.Spec.Abort && r.latest().Status.Failure == nil, "nothing halts the rollout")
	group := lastGroup[unit.Lead.Namespace]
	r.expect(group == 0 || int(r.latest().Status.Step) == len(before.Spec.Steps), "last waits for the final step")
	for _, other := range r.units {
		_, unproven := r.unproven[other.Lead.Name]
		if lastGroup[other.Lead.Namespace] < group {
			r.expect(other.Shard == "canary" && other.Healthy && !unproven, other.Lead.Name+" is done before "+name)
		}
		if r.admitted[other.Lead.Name] && other.Shard == "canary" && other.MayWrite {
			r.expect(other.Healthy, "an unhealthy moved unit stops the moves")
		}
	}
}

func TestSafeUnderAnyEventsAndThenEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := &referee{world: drawRollout(t), unproven: map[string]time.Time{}, admitted: map[string]bool{}}
		abortAt := rapid.IntRange(0, 300).Draw(t, "abortAt")
		for second := range 80 {
			switch event := rapid.IntRange(0, 30).Draw(t, "event"); {
			case second == abortAt && second > 0:
				r.edit(`{abort: true}`)
			case event == 20 && len(r.units) > 0:
				r.setHealth(&r.units[rapid.IntRange(0, len(r.units)-1).Draw(t, "unit")], false)
			case event == 21:
				r.create(fmt.Sprintf("%s/new%d", namespaces.Draw(t, "namespace"), second))
			case event == 22:
				r.blind["canary/"+namespaces.Draw(t, "namespace")] = true
			case event == 23:
				r.edit(`{paused: true}`)
			case event > 23 && len(r.units) > 0:
				r.disturb(&r.units[rapid.IntRange(0, len(r.units)-1).Draw(t, "unit")], event%3)
			case event == 19:
				r.dropEmptyStep()
			case event < 3:
				r.edit(fmt.Sprintf(`{promote: %d}`, rapid.IntRange(0, 3).Draw(t, "promote")))
			case event < 6:
				r.mend()
			}
			r.second()
		}
		r.mend()
		for range 60 { // What was doubted or refused is free now, and must still be paced.
			r.second()
		}
		r.finish()
		r.run(3)

		home := map[rules.RolloutPhase]string{rules.PhaseCompleted: "canary", rules.PhaseAborted: "stable"}[r.latest().Status.Phase]
		r.expect(r.count(home) == len(r.units), "every unit ends in "+home)
		r.expect(len(slices.Compact(slices.Sorted(slices.Values(r.moves)))) == len(r.moves), "no unit moves twice")
	})
}

func (w *world) mend() {
	clear(w.blind)
	w.edit(fmt.Sprintf(`{paused: false, retry: %d}`, w.latest().Status.Failures))
	for i := range w.units {
		w.setHealth(&w.units[i], true)
		w.units[i].Doubt, w.units[i].Version = nil, shared
	}
}

func TestPreviewForetellsTheOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawRollout(t)
		w.edit(`{maxInFlight: 1}`)
		preview, err := NewPreview(w.latest(), nil, w.snapshot())
		w.expect(err == nil, "the rollout is valid")
		var foretold []string
		for _, step := range preview.Steps {
			for _, move := range step.Moves {
				foretold = append(foretold, move.Lead.Name+">canary")
			}
		}
		w.units = rapid.Permutation(w.units).Draw(t, "order")
		w.finish()
		w.expect(slices.Equal(w.moves, foretold), fmt.Sprint("the moves are ", foretold))
	})
}

func TestAdvanceIsPure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawRollout(t)
		w.run(rapid.IntRange(0, 30).Draw(t, "seconds"))
		before, state := w.latest().DeepCopy(), w.state()
		first := Advance(w.latest(), state, w.now)
		w.expect(reflect.DeepEqual(first, Advance(w.latest(), state, w.now)) && reflect.DeepEqual(before, w.latest()), "it depends on its arguments alone, and leaves them")
	})
}

func BenchmarkAdvance(b *testing.B) {
	for _, size := range []int{1_000, 10_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			w := newWorld(b, fleetOf(size)...)
			w.start(`{maxInFlight: 100, steps: [{percent: 100}]}`)
			w.run(10)
			state := w.state()
			for b.Loop() {
				Advance(w.latest(), state, w.now)
			}
		})
	}
}
