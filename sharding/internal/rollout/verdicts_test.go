package rollout

import (
	"slices"
	"testing"

	"shardgate.dev/shardgate/internal/preview/digest"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

// previewed starts a rollout over five units, each of which is named after its verdict.
func previewed(t *testing.T, spec string) *world {
	var found result.Result
	var names []string
	for _, verdict := range result.Verdicts() {
		names = append(names, "prod/"+string(verdict))
		found.Units = append(found.Units, result.Unit{Object: result.Object{Kind: "Db", Namespace: "prod", Name: string(verdict)}, Verdict: verdict})
	}
	w := newWorld(t, names...)
	w.start(spec)
	var err error
	if w.latest().Spec.Preview, err = digest.Pack(&found); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestTheMildestVerdictsGoFirstAndTheWorstWaits(t *testing.T) {
	w := previewed(t, `{steps: [{count: 1}, {percent: 100}]}`)
	w.after(100, "NotAllowed", 4)
	w.expect(slices.Equal(w.moves, []string{"unchanged>canary", "changes>canary", "restarts>canary", "inconclusive>canary"}), "the order is that of the verdicts")
	w.latest().Spec.Preview.Allow = []rules.RootReference{w.unit("destroys").Lead}
	w.after(10, "Completed", 5)
}

func TestARolloutIsNotBlockedWhileOtherUnitsAreDue(t *testing.T) {
	w := previewed(t, `{steps: [{percent: 100}]}`)
	w.stuck = true
	w.after(5, "Moving", 0)
}

func TestAUnitThatIsNotAllowedStaysAfterCompletion(t *testing.T) {
	w := previewed(t, `{steps: [{percent: 100}]}`)
	w.skip("destroys")
	w.after(60, "Completed", 4)
	w.skip()
	w.after(10, "Completed", 4)
	w.expect(w.passedOver(reasonDestroys), "it is named")
	w.edit(`{preview: {allowAll: true}}`)
	w.after(10, "Completed", 5)
}

func TestADamagedPreviewIsRefused(t *testing.T) {
	w := previewed(t, `{steps: [{percent: 100}]}`)
	w.latest().Spec.Preview.Destroys = w.latest().Spec.Preview.Destroys[1:]
	w.after(10, "InvalidPreview", 0)
}
