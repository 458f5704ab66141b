package testenv

import (
	"os"
	"runtime"
	"testing"
)

// recorder notes how a test was ended, without ending the real one.
type recorder struct {
	testing.TB
	outcome string
}

func (r *recorder) Fatalf(string, ...any) { r.end("failed") }

func (r *recorder) Skip(...any) { r.end("skipped") }

func (r *recorder) end(outcome string) {
	r.outcome = outcome
	runtime.Goexit()
}

func outcome(t *testing.T, test func(testing.TB)) string {
	r, done := &recorder{TB: t, outcome: "ran"}, make(chan struct{})
	go func() {
		defer close(done)
		test(r)
	}()
	<-done
	return r.outcome
}

func TestMissingProgramFailsOnlyInCI(t *testing.T) {
	const missing = "a-program-that-nobody-has"
	for _, test := range []struct{ ci, program, want string }{
		{"true", missing, "failed"},
		{"", missing, "skipped"},
		{"true", os.Args[0], "ran"},
	} {
		t.Setenv("CI", test.ci)
		if got := outcome(t, func(t testing.TB) { Program(t, test.program) }); got != test.want {
			t.Errorf("with CI=%q, a test that needs %s %s; want %s", test.ci, test.program, got, test.want)
		}
	}
}

func TestSeed(t *testing.T) {
	t.Setenv("RAPID_SEED", "42")
	if seed := Seed(t); seed != 42 {
		t.Errorf("got seed %d, want 42", seed)
	}

	t.Setenv("RAPID_SEED", "0")
	if first, second := Seed(t), Seed(t); first == second {
		t.Errorf("two random seeds are both %d", first)
	}

	t.Setenv("RAPID_SEED", "soon")
	if got := outcome(t, func(t testing.TB) { Seed(t) }); got != "failed" {
		t.Errorf("with a seed that is no number, the test %s", got)
	}
}
