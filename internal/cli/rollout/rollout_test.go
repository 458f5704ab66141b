package rollout

import (
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

func atStep2(phase rules.RolloutPhase) *rules.ShardRollout {
	return &rules.ShardRollout{
		ObjectMeta: metav1.ObjectMeta{Name: "up", Generation: 2},
		Spec:       rules.ShardRolloutSpec{ShardRules: "eck", From: "stable", To: "canary", Promote: 1, Steps: []rules.Step{{Count: 1}, {Percent: 50}, {Percent: 100}}},
		Status: rules.ShardRolloutStatus{
			ObservedGeneration: 2, Phase: phase, Sequence: 1, Step: 2,
			Conditions: []metav1.Condition{{Type: rules.ConditionReady, Message: "Step 2 of 3: moving"}},
			Units:      rules.RolloutUnits{Total: 10, Moved: 3, InFlight: 1, Pending: 6},
			InFlight:   []rules.UnitInFlight{{Lead: rules.RootReference{GroupKind: rules.GroupKind{Kind: "Db"}, Name: "a"}, State: rules.FlightMoving}},
		},
	}
}

func TestActions(t *testing.T) {
	for _, c := range []struct {
		name   string
		phase  rules.RolloutPhase
		action Action
		says   string
		edit   func(*rules.ShardRolloutSpec)
	}{
		{"promote", rules.PhaseAwaitingPromotion, Promote(0), "step 2 promoted", func(s *rules.ShardRolloutSpec) { s.Promote = 2 }},
		{"promote by number", rules.PhaseAwaitingPromotion, Promote(2), "step 2 promoted", func(s *rules.ShardRolloutSpec) { s.Promote = 2 }},
		{"promote an earlier step", rules.PhaseAwaitingPromotion, Promote(1), "promoted already", nil},
		{"promote a later step", rules.PhaseAwaitingPromotion, Promote(3), "step 3 is not awaiting", nil},
		{"promote before the gate", rules.PhaseProgressing, Promote(0), "no step is awaiting", nil},
		{"pause", rules.PhaseProgressing, Pause, "paused", func(s *rules.ShardRolloutSpec) { s.Paused = true }},
		{"resume allows no failure to come", rules.PhasePaused, Resume, "resumed", nil},
		{"retry too late", rules.PhaseCompleted, Retry, "it has completed", nil},
		{"retry with no failure", rules.PhasePaused, Retry, "neither failed nor been aborted", nil},
		{"allow with no preview", rules.PhasePaused, AllowAll, "no preview", nil},
		{"abort too late", rules.PhaseCompleted, Abort, "from canary to stable", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, want := atStep2(c.phase), atStep2(c.phase)
			says, err := c.action(got)
			if err != nil {
				says = err.Error()
			}
			if c.edit != nil {
				c.edit(&want.Spec)
			}
			if !strings.Contains(says, c.says) || !reflect.DeepEqual(got.Spec, want.Spec) {
				t.Errorf("got %q and %+v, want %q and %+v", says, got.Spec, c.says, want.Spec)
			}
		})
	}
}

func TestPromoteKeepsToItsStepWhenItActsAgain(t *testing.T) {
	promote, later := Promote(0), atStep2(rules.PhaseAwaitingPromotion)
	later.Status.Step = 3
	for _, r := range []*rules.ShardRollout{atStep2(rules.PhaseAwaitingPromotion), later} {
		if _, err := promote(r); err != nil || r.Spec.Promote == 3 {
			t.Fatalf("promote is %d (%v): the second try opened another gate", r.Spec.Promote, err)
		}
	}
}

func TestDisplay(t *testing.T) {
	const block = `Rollout up of eck, from stable to canary: Progressing
Step 2 of 3: moving
[#########>>>..................] 3/10 moved, 1 in flight, 0 passed over
  step 1     passed   count 1
  step 2     current  percent 50
  step 3     to come  percent 100
  in flight  Moving   Db a
`
	const lines = "Db a: moving to canary\n3/10 moved. Step 2 of 3: moving\n"
	for terminal, want := range map[bool]string{
		false: lines + block,
		true:  lines + "\x1b[?7l" + block + "\x1b[?7h\x1b[7A\x1b[J" + block,
	} {
		var out strings.Builder
		display := Display{Out: &out, Terminal: terminal, Paint: func(phase rules.RolloutPhase) string { return string(phase) }}
		r := atStep2(rules.PhaseProgressing)
		display.Update(r)
		display.Update(r)
		if err := display.Finish(r); err != nil || out.String() != want {
			t.Errorf("on a terminal: %t: got %q (%v), want %q", terminal, &out, err, want)
		}
	}
}

func TestALineForEachChange(t *testing.T) {
	unit := func(name string) rules.RootReference {
		return rules.RootReference{GroupKind: rules.GroupKind{Kind: "Db"}, Name: name}
	}
	before := atStep2(rules.PhaseProgressing)
	for _, c := range []struct {
		want   string
		change func(*rules.ShardRolloutStatus)
	}{
		{"", func(*rules.ShardRolloutStatus) {}},
		{"Db a: in canary, and has to stay healthy\n", func(s *rules.ShardRolloutStatus) { s.InFlight[0].State = rules.FlightVerifying }},
		{"Db a: healthy in canary\nDb b: moving to canary\n", func(s *rules.ShardRolloutStatus) {
			s.InFlight[0], s.Units.Moved = rules.UnitInFlight{Lead: unit("b"), State: rules.FlightMoving}, 4
		}},
		{"Db b: no longer in flight\n", func(s *rules.ShardRolloutStatus) { s.InFlight = nil }},
		{"Db c: passed over: it is skipped\n", func(s *rules.ShardRolloutStatus) {
			s.PassedOver = []rules.UnitPassedOver{{Lead: unit("c"), Message: "it is skipped"}}
		}},
		{"Analysis smoke, step 2: Failed: search is slow\n", func(s *rules.ShardRolloutStatus) {
			s.Analysis = []rules.AnalysisResult{{Name: "smoke", Step: 2, Outcome: rules.AnalysisFailed, Message: "search is slow"}}
		}},
		{"Db a: returning to stable\n", func(s *rules.ShardRolloutStatus) {
			s.InFlight = []rules.UnitInFlight{{Lead: unit("a"), State: rules.FlightReturning}}
		}},
		{"Db a: back in stable\n", func(s *rules.ShardRolloutStatus) { s.InFlight = nil }},
	} {
		after := before.DeepCopy()
		c.change(&after.Status)
		if got := unitChanges(before, after); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
		before = after
	}
}

func TestClip(t *testing.T) {
	const fits = "is \x1b[33mPaused\x1b[0m\n"
	for _, c := range []struct {
		text  string
		width int
		want  string
	}{
		{fits, 9, fits},
		{fits, 8, "is Pa...\n"},
		{fits, 0, fits},
		{"short\nüüüüüüü\n", 6, "short\nüüü...\n"},
	} {
		if got := clip(c.text, c.width); got != c.want {
			t.Errorf("%q in %d columns: got %q, want %q", c.text, c.width, got, c.want)
		}
	}
}

func TestActionsOnARolloutThatIsBeingDeleted(t *testing.T) {
	const waits = "it is being deleted, which waits until "
	for name, c := range map[string]struct {
		phase  rules.RolloutPhase
		action Action
		fails  bool
		says   string
	}{
		"resume":          {rules.PhasePaused, Resume, true, waits + "it is aborted, or ShardRules eck gives its moved units to canary"},
		"pause":           {rules.PhasePaused, Pause, true, waits + "it is aborted"},
		"promote":         {rules.PhaseAwaitingPromotion, Promote(0), true, waits + "it is aborted"},
		"abort":           {rules.PhasePaused, Abort, false, waits + "its units are back in stable, and until the finalizer example.com/keep is removed"},
		"abort, too late": {rules.PhaseCompleted, Abort, true, waits + "ShardRules eck gives its units to canary"},
		"abort again":     {rules.PhaseAborted, Abort, false, "it was aborted already; " + waits + "ShardRules eck gives"},
	} {
		r := atStep2(c.phase)
		r.DeletionTimestamp, r.Finalizers = new(metav1.Now()), []string{rules.RolloutFinalizer, "example.com/keep"}
		says, err := c.action(r)
		if err != nil {
			says = err.Error()
		}
		if (err != nil) != c.fails || !strings.Contains(says, c.says) {
			t.Errorf("%s: got %q (an error: %t), want %q", name, says, err != nil, c.says)
		}
	}
}
