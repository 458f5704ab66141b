package rollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"shardgate.dev/shardgate/rules"
)

// skip makes these the latest rollout's only skipped units.
func (w *world) skip(names ...string) {
	w.latest().Spec.Skip = nil
	for _, name := range names {
		lead := w.unit(name).Lead
		lead.Group = ""
		w.latest().Spec.Skip = append(w.latest().Spec.Skip, lead)
	}
}

// pin makes these the only pins.
func (w *world) pin(shard string, names ...string) {
	w.spec.Pins = nil
	for _, name := range names {
		w.spec.Pins = append(w.spec.Pins, rules.Pin{Kind: "Db", Namespace: w.unit(name).Lead.Namespace, Name: name, Shard: shard})
	}
	w.editRules(`{}`)
}

func TestASkippedUnitStaysAndIsNamedUntilTheEnd(t *testing.T) {
	w := newWorld(t, "prod/a", "prod/b", "prod/yellow")
	w.setHealth(w.unit("yellow"), false)
	w.start(`{steps: [{percent: 100}]}`)
	w.after(30, "Blocked", 2)
	w.skip("yellow")
	w.after(3, "Completed", 2)
	w.setHealth(w.unit("yellow"), true)
	w.after(30, "Completed", 2)
	w.says("except for Db prod/yellow: it is skipped, and stays in stable")
	w.expect(w.passedOver(rules.PassedOverSkipped), "it is listed")

	w.skip()
	w.after(4, "Completed", 3)
	w.expect(w.latest().Status.Units == rules.RolloutUnits{Total: 3, Moved: 3} && !w.passedOver(rules.PassedOverSkipped), "it counts as moved")
}

func TestAUnitThatIsSkippedAfterItsMoveStaysInAnAbort(t *testing.T) {
	w := newWorld(t, "dev/broken", "dev/a", "prod/b")
	w.start(`{validationMode: manual, steps: [{match: {namespaces: [dev]}}, {percent: 100}]}`)
	w.after(20, "AwaitingPromotion", 2)
	w.setHealth(w.unit("broken"), false)
	w.after(2, "WaitingForHealth", 2)
	w.skip("broken")
	w.after(2, "AwaitingPromotion", 2)
	w.edit(`{abort: true}`)
	w.after(10, "Aborted", 1)
	w.says("skipped, and stays in canary")
	w.skip()
	w.after(10, "Aborted", 0)
	w.expect(w.latest().Status.Retired, "it retires")
}

func TestAStepDoesNotPassOnceItsOnlyUnitIsTakenBack(t *testing.T) {
	for name, setAside := range map[string]func(*world){
		"pinned":  func(w *world) { w.pin("stable", "a") },
		"skipped": func(w *world) { w.skip("a") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "dev/a", "prod/b")
			w.start(`{steps: [{match: {namespaces: [dev]}}, {percent: 100}]}`)
			w.run(3)
			w.setHealth(w.unit("a"), false)
			w.after(3, "WaitingForHealth", 1)
			setAside(w)
			w.run(60)
			w.says("skipped or pinned")
			w.expect(w.reason() == "EmptyStep", "the rollout stops")
			w.expectIn("stable", "b")
		})
	}
}

func TestAnUnpinnedUnitIsAdmittedLikeAnyOther(t *testing.T) {
	w := newWorld(t, "dev/a", "dev/b", "prod/c")
	w.start(`{validationMode: manual, steps: [{match: {namespaces: [dev]}}, {percent: 100}]}`)
	w.after(20, "AwaitingPromotion", 2)
	w.pin("stable", "a")
	w.after(5, "AwaitingPromotion", 1)
	w.expect(w.passedOver(rules.PassedOverPinned) && len(NewChain(w.rollouts).Misplaced(w.snapshot())) == 0, "it is named, and not judged again and again")
	w.pin("stable")
	w.setHealth(w.unit("a"), false)
	w.edit(`{promote: 1}`)
	w.after(20, "Blocked", 2)
	w.expectIn("stable", "a")
}

func TestAUnitPinnedToTheNewShardStaysWhenItIsUnpinned(t *testing.T) {
	w := newWorld(t, "dev/a", "prod/b")
	w.start(`{validationMode: manual, steps: [{match: {namespaces: [dev]}}, {percent: 100}]}`)
	w.pin("canary", "b")
	w.after(20, "AwaitingPromotion", 2)
	w.pin("canary")
	w.after(10, "AwaitingPromotion", 2)
	w.edit(`{abort: true}`)
	w.after(10, "Aborted", 0)
}

func TestABusyUnitWaitsWithoutUsingUpTheDeadline(t *testing.T) {
	for _, turnsBusyAfter := range []int{0, 1, 2} {
		w := newWorld(t, "prod/a")
		w.start(`{steps: [{percent: 100}]}`)
		w.run(turnsBusyAfter)
		w.unit("a").Busy = "it is resharding"
		w.after(100, "Busy", 0)
		w.says("resharding")
		w.unit("a").Busy = ""
		w.after(10, "Completed", 1)
	}
}

func TestAnAbortReturnsTheOthersWhileOneIsBusy(t *testing.T) {
	w := newWorld(t, "dev/a", "dev/b", "dev/c")
	w.start(`{validationMode: manual, steps: [{count: 3}, {percent: 100}]}`)
	w.after(30, "AwaitingPromotion", 3)
	w.edit(`{abort: true}`)
	w.run(1)
	first := w.unit(w.latest().Status.InFlight[0].Lead.Name)
	first.Busy = "it is resharding"
	w.after(30, "Aborting", 1)
	w.says("resharding")
	first.Busy = ""
	w.after(10, "Aborted", 0)
}

func TestAMistypedSkipMovesNothing(t *testing.T) {
	for _, entry := range []string{"{kind: db, namespace: prod, name: a}", "{kind: Db, name: a}", "{group: example.org, kind: Db, namespace: prod, name: a}"} {
		w := newWorld(t, "prod/a", "prod/b")
		w.start(`{steps: [{percent: 100}], skip: [` + entry + `]}`)
		w.after(10, "UnknownUnit", 0)
		w.skip("a")
		w.after(10, "Completed", 1)
	}
}

func TestUnitsThatAreSetAsideStayUnderAnyEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := []string{"db0", "db1", "db2", "db3"}
		some := rapid.SliceOfNDistinct(rapid.SampledFrom(names), 0, 2, rapid.ID)
		w := newWorld(t, fleetOf(len(names))...)
		w.start(`{steps: [{count: 1}, {percent: 100}]}`)
		var skipped, pinned []string
		for range 70 {
			switch r := w.latest(); rapid.IntRange(0, 20).Draw(t, "event") {
			case 17:
				skipped = some.Draw(t, "skipped")
				w.skip(skipped...)
			case 18:
				pinned = some.Draw(t, "pinned")
				w.pin(rapid.SampledFrom([]string{"stable", "canary"}).Draw(t, "shard"), pinned...)
			case 19:
				w.edit(`{abort: true}`)
			case 20:
				w.edit(fmt.Sprintf(`{abort: false, attempt: %d}`, r.Status.Attempt+1))
			}
			before, retired := len(w.moves), w.latest().Status.Retired
			w.run(1)
			for _, move := range w.moves[before:] {
				name, shard, _ := strings.Cut(move, ">")
				// With no rollout in force, a unit that was pinned to canary follows the rules.
				free := slices.Contains(pinned, name) || retired && shard == "stable"
				w.expect(free || !slices.Contains(skipped, name), name+" is not moved while it is skipped")
			}
			units := w.latest().Status.Units
			w.expect(units.Moved+units.InFlight+units.Pending+units.PassedOver == units.Total, "the counts add up")
		}
		w.skip()
		w.pin("stable")
		w.edit(fmt.Sprintf(`{abort: false, attempt: %d}`, w.latest().Status.Attempt+1))
		w.after(80, "Completed", len(names))
	})
}
