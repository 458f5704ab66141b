// Package compatibility checks this checkout against each release: what users wrote against a release still works,
// what a release stored still opens, and a cluster can be upgraded from it one process at a time.
//
// A release is built from its commit, so these tests need git and a clone with its history.
package compatibility

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"testing"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
)

// releases lists the commit of every release. Add one with each release, and never remove one.
var releases = []string{"c4bad54"}

func TestMain(m *testing.M) { harness.Main(m) }

// build is one version of Shardgate.
type build struct {
	// source is the top folder of its code.
	source string
	binary string
}

// forEachRelease runs a test in parallel for each release.
func forEachRelease(t *testing.T, test func(t *testing.T, released, current build)) {
	t.Parallel()
	root, err := binaries.Root()
	harness.Check(t, err)
	for _, commit := range releases {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			test(t, buildRelease(t, commit), build{source: root, binary: harness.Build(t, "cmd/shardgate")})
		})
	}
}

func buildRelease(t *testing.T, commit string) build {
	t.Helper()
	source, binary, err := binaries.Release(t.Context(), commit)
	if errors.Is(err, binaries.ErrNoHistory) {
		testenv.Lacks(t, err.Error())
	}
	harness.Check(t, err)
	return build{source: source, binary: binary}
}

// run runs a program to its end in a folder, with env added to its environment.
func run(t *testing.T, dir string, env []string, program string, args ...string) harness.Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(os.Environ(), env...), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		harness.Check(t, err)
	}
	return harness.Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

func mustRun(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	result := run(t, dir, env, program, args...)
	if result.ExitCode != 0 {
		t.Fatalf("%s %v exited with %d: %s", program, args, result.ExitCode, result.Stderr)
	}
	return result.Stdout
}

// useKubeconfig is the environment that keeps a program away from the user's own kubeconfig and discovery cache.
func useKubeconfig(path string) []string {
	return []string{"KUBECONFIG=" + path, "KUBECACHEDIR=" + path + ".cache", "GORACE=atexit_sleep_ms=0"}
}
