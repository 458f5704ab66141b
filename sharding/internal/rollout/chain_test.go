package rollout

import (
	"errors"
	"slices"
	"testing"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

var errDoubt = errors.New("its version cannot be read")

const narrowShards = `{shards: [{name: stable, accepts: "<2"}, {name: canary, accepts: "<3"}, {name: v3}]}`

func TestNewUnits(t *testing.T) {
	scenarios(t, map[string]func(*world){
		"go to the new shard once their step has passed": func(w *world) {
			w.start(`{validationMode: manual, steps: [{match: {namespaces: [staging]}}, {count: 3}, {percent: 100}], last: [{names: ["gold*"]}]}`)
			w.run(30)
			w.create("staging/early")
			w.after(30, "AwaitingPromotion", 2)
			w.edit(`{promote: 1}`)
			w.run(30)
			w.moves = nil
			w.create("staging/late")
			w.create("staging/gold2")
			w.create("prod/other")
			w.run(30)
			w.expectIn("canary", "early", "late")
			w.expectIn("stable", "gold2", "other")
			w.expect(len(w.moves) == 0, "no new unit moved")
		},
		"follow a percent by their share": func(w *world) {
			w.start(`{validationMode: manual, promote: 1, steps: [{percent: 50}, {percent: 50}, {percent: 100}]}`)
			w.after(60, "AwaitingPromotion", 4)
			for _, name := range fleetOf(20) {
				w.create(name)
			}
			w.run(30)
			for _, unit := range w.units[7:] {
				w.expect((unit.Shard == "canary") == (unit.Lead.Share() < 0.5), unit.Lead.Name+" follows its share")
			}
		},
		"follow a completed rollout, unless only the old shard watches": func(w *world) {
			w.start(all)
			w.after(60, "Completed", 7)
			w.blind["canary/far"], w.blind["canary/dark"], w.blind["stable/dark"] = true, true, true
			w.create("prod/near")
			w.create("far/far")
			w.create("dark/dark")
			w.run(1)
			w.expectIn("canary", "near", "dark")
			w.expectIn("stable", "far")
			w.blind["canary/far"] = false
			w.expect(slices.Equal(NewChain(w.rollouts).Misplaced(w.snapshot()), []rules.RootReference{w.unit("far").Lead}), "far is judged again")
		},
	})
}

func TestChain(t *testing.T) {
	scenarios(t, map[string]func(*world){
		"a later rollout builds on a completed one, whatever the old shards accept": func(w *world) {
			w.editRules(narrowShards)
			w.stamp()
			w.start(all)
			w.after(60, "Completed", 7)
			w.start(`{from: canary, to: v3, steps: [{count: 1}, {percent: 100}]}`)
			w.after(60, "Completed", 0)
			w.editRules(`{shards: [{name: stable, accepts: "<2"}, {name: v3, accepts: ">=1"}]}`)
			w.create("prod/fresh")
			w.run(10)
			w.expect(w.count("v3") == 8 && len(w.moves) == 14, "each rollout moved each unit once")
			w.expect(NewChain(w.rollouts).needed("r1", w.snapshot()), "the first is still needed")
		},
		"a rollout goes back, and a third forth again": func(w *world) {
			w.start(all)
			w.after(60, "Completed", 7)
			w.start(`{from: canary, to: stable, steps: [{percent: 100}]}`)
			w.after(60, "Completed", 0)
			w.start(`{steps: [{count: 2}]}`)
			w.after(60, "Completed", 2)
			w.expect(len(w.moves) == 16, "nothing else moved")
		},
		"it retires for good when the rules say the same": func(w *world) {
			w.start(all)
			w.after(60, "Completed", 7)
			w.editRules(`{defaultShard: canary}`)
			w.run(5)
			w.expect(w.latest().Status.Retired && len(w.moves) == 7 && len(w.unit("p1").Rollouts) == 0, "it left no trace")
			w.editRules(`{rules: [{name: pin, match: {names: [p1]}, shard: stable}]}`)
			w.after(5, "Completed", 6)
		},
		"a moved unit that was held returns to the new shard": func(w *world) {
			w.start(`{validationMode: manual, steps: [{match: {names: [p1]}}, {percent: 100}]}`)
			w.run(10)
			w.editRules(`{rules: [{name: freeze, hold: true}]}`)
			w.after(5, "Blocked", 0)
			w.editRules(`{rules: []}`)
			w.run(10)
			w.expect(!slices.Contains(w.moves, "p1>stable") && w.count("canary") == 1, "it never went back")
		},
		"aborting a later rollout leaves an earlier one's units": func(w *world) {
			w.start(`{steps: [{count: 2}]}`)
			w.after(30, "Completed", 2)
			w.start(`{validationMode: manual, steps: [{count: 3}, {percent: 100}]}`)
			w.after(30, "AwaitingPromotion", 5)
			w.edit(`{abort: true}`)
			w.after(30, "Aborted", 2)
		},
	})
}

func TestAbort(t *testing.T) {
	const gated = `{validationMode: manual, maxInFlight: 2, steps: [{count: 5}, {percent: 100}]}`
	scenarios(t, map[string]func(*world){
		"is paced, and cannot be undone": func(w *world) {
			w.start(gated)
			w.after(30, "AwaitingPromotion", 5)
			w.edit(`{abort: true, paused: true}`)
			w.after(3, "Aborting", 3)
			w.edit(`{abort: false}`)
			w.after(3, "Aborting", 1)
			w.after(4, "Aborted", 0)
		},
		"waits for a unit in doubt, and then paces its return": func(w *world) {
			w.start(gated)
			w.after(30, "AwaitingPromotion", 5)
			for i := range w.units {
				w.units[i].Doubt = errDoubt
			}
			w.edit(`{abort: true}`)
			w.after(30, "Aborting", 5)
			w.says(errDoubt.Error())
			for i := range w.units {
				w.units[i].Doubt = nil
			}
			w.after(3, "Aborting", 3)
			w.after(10, "Aborted", 0)
		},
		"paces the units that the old shard accepts only later": func(w *world) {
			w.editRules(narrowShards)
			w.stamp()
			w.start(gated)
			w.run(30)
			w.edit(`{abort: true}`)
			w.after(30, "Aborted", 5)
			w.editRules(`{shards: [{name: stable, accepts: "<3"}, {name: canary}]}`)
			w.after(3, "Aborted", 3)
			w.after(10, "Aborted", 0)
			w.expect(w.latest().Status.Retired, "it has retired")
		},
		"keeps a deleted rollout until every unit is back": func(w *world) {
			w.start(gated)
			w.run(30)
			w.edit(`{abort: true}`)
			for w.run(1); NewChain(w.rollouts).needed("r1", w.snapshot()); {
				w.run(1)
			}
			w.after(0, "Aborted", 0)
		},
		"waits for the old operator": func(w *world) {
			w.start(gated)
			w.run(30)
			w.blind["stable"] = true
			w.edit(`{abort: true}`)
			w.after(30, "Aborting", 5)
			w.blind["stable"] = false
			w.after(30, "Aborted", 0)
		},
		"leaves what the old shard no longer accepts, and a second try checks its own units": func(w *world) {
			w.editRules(narrowShards)
			w.start(gated)
			w.run(6)
			w.stamp()
			w.run(1)
			w.operate = func(*units.Unit) {}
			w.after(30, "AwaitingPromotion", 5)
			w.edit(`{abort: true}`)
			w.after(30, "Aborted", 2)
			w.expect(w.passedOver(reasonNotAccepted) && !w.latest().Status.Retired, "they are reported and kept")
			w.stamp()
			w.start(all)
			w.after(60, "Completed", 7)
			w.expect(w.latest().Status.Units.Total == 5, "the second try is about the other five")
		},
	})
}
