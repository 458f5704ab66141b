package pods_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/test/harness"
)

// try runs shardgate, helm, kubectl or another program as the cluster's administrator, and returns its standard
// output. An error includes all of its output.
func (c *cluster) try(ctx context.Context, command ...string) (string, error) {
	return c.tryWithInput(ctx, "", command...)
}

func (c *cluster) tryWithInput(ctx context.Context, stdin string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "env", command...) // env looks for the program on the PATH of c.env.
	cmd.Env, cmd.WaitDelay = append(os.Environ(), c.env...), time.Second
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(command, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// run is try for a program that must succeed. It logs the command and its output.
func (c *cluster) run(t *testing.T, command ...string) string {
	t.Helper()
	began := time.Now()
	stdout, err := c.try(t.Context(), command...)
	harness.Check(t, err)
	t.Logf("%s $ %s (%s)\n%s", began.Format(time.TimeOnly), strings.Join(command, " "), time.Since(began).Round(time.Second), stdout)
	return stdout
}

// describeOnFailure has a failed test log the Pods of a namespace, with their warnings and the end of their logs.
func (c *cluster) describeOnFailure(t *testing.T, namespace string) {
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		output, err := c.try(context.Background(), "bash", "-c", `exec 2>&1
			kubectl -n "$0" get pods --show-labels
			kubectl -n "$0" get events --field-selector=type=Warning,reason!=MissingClusterDNS
			for pod in $(kubectl -n "$0" get pods -o name); do kubectl -n "$0" logs "$pod" --all-containers --prefix --tail=15; done
			true`, namespace)
		t.Logf("namespace %s: %v\n%s", namespace, err, output)
	})
}
