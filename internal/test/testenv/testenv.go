// Package testenv gives tests what they take from their environment: programs on PATH, and a random seed.
package testenv

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
)

// Lacks ends a test that cannot run on this machine. With CI set the test fails, because a run that
// passes there must have tested everything. Otherwise it is skipped.
func Lacks(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI is set, so this test may not be skipped: %s", reason)
	}
	// `go test` shows the reason for a skip only with -v.
	fmt.Fprintf(os.Stderr, "SKIPPING %s: %s\n", t.Name(), reason)
	t.Skip(reason)
}

// Program returns the path of a program on PATH. If there is none, it ends the test as Lacks does.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Lacks(t, name+" is not on PATH; .ci/run installs what the tests need")
	}
	return path
}

// Seed is for a randomized test that does not use rapid. It reads RAPID_SEED as rapid does, so that one
// variable seeds every property test: if that is unset or 0, the seed is random. A failed test shows its seed.
func Seed(t testing.TB) uint64 {
	t.Helper()
	var seed uint64
	if text, set := os.LookupEnv("RAPID_SEED"); set {
		var err error
		if seed, err = strconv.ParseUint(text, 0, 64); err != nil {
			t.Fatalf("RAPID_SEED must be a whole number: %v", err)
		}
	}
	for seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("to repeat this run, set RAPID_SEED=%d", seed)
	return seed
}
