package rollout

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const allToCanary = `{rules: [{name: all, shard: canary}]}`

func (w *world) dispensable() bool { return CanRemoveFinalizer(w.latest(), w.state()) }

func TestDeletion(t *testing.T) {
	// deleteAndRelease has the rules take over from a rollout that is being deleted, and stops just as it has retired.
	deleteAndRelease := func(w *world, edit string) {
		w.latest().DeletionTimestamp = &metav1.Time{Time: w.now}
		w.run(5)
		w.expect(!w.latest().Status.Retired && !w.dispensable(), "its units hold it")
		w.editRules(edit)
		w.run(1)
		w.expect(w.latest().Status.Retired && !w.dispensable(), "it has retired, and its marks hold it")
	}
	scenarios(t, map[string]func(*world){
		"the rules can be edited as soon as the rollout has gone": func(w *world) {
			w.start(all)
			w.after(60, "Completed", 7)
			deleteAndRelease(w, allToCanary)
			w.run(1)
			w.expect(w.dispensable(), "it can go")
			w.rollouts = nil
			w.editRules(`{rules: [{name: all, shard: v3}]}`)
			w.run(5)
			w.expectIn("v3", "p1")
		},
		"an unfinished rollout goes the same way, and lets another start": func(w *world) {
			w.start(`{validationMode: manual, steps: [{match: {names: [p1]}}, {percent: 100}]}`)
			w.after(30, "AwaitingPromotion", 1)
			deleteAndRelease(w, `{rules: [{name: one, match: {names: [p1]}, shard: canary}]}`)
			w.after(5, "Deleting", 1)
			w.expect(w.dispensable(), "it can go")
			w.start(all)
			w.after(60, "Completed", 7)
		},
		"a unit in doubt keeps its mark, and so the rollout": func(w *world) {
			w.start(all)
			w.after(60, "Completed", 7)
			deleteAndRelease(w, `{defaultShard: canary}`)
			w.unit("p1").Doubt = errDoubt
			w.run(5)
			w.expect(!w.dispensable(), "it is held")
			w.unit("p1").Doubt = nil
			w.run(1)
			w.expect(w.dispensable(), "it can go")
		},
		"marks that outlived their rollout are dropped where the rules agree": func(w *world) {
			w.start(all)
			w.after(60, "Completed", 7)
			w.rollouts = nil
			w.editRules(allToCanary)
			w.run(1)
			w.editRules(`{rules: []}`)
			w.run(5)
			w.expectIn("stable", "p1")
		},
	})
}
