// Package install_test installs Shardgate as a platform team would, from what the project ships.
package install_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
)

const (
	checkout = "../.."
	chart    = checkout + "/deploy/chart"
	examples = checkout + "/deploy/examples"
)

func TestMain(m *testing.M) { harness.Main(m) }

func needPrograms(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		testenv.Program(t, name)
	}
}

// command is where and how to run programs.
type command struct {
	dir string
	env []string
}

// try returns standard output. The error holds all output.
func (c command) try(t *testing.T, name string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = c.dir, append(os.Environ(), c.env...), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s%s", name, strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func (c command) run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := c.try(t, name, args...)
	harness.Check(t, err)
	return out
}

// isolatedHelm keeps helm away from the user's own files and cluster.
func isolatedHelm(t *testing.T, kubeconfig string) command {
	home := t.TempDir()
	return command{env: []string{
		"KUBECONFIG=" + kubeconfig, "KUBECACHEDIR=" + home, "HELM_CACHE_HOME=" + home, "HELM_CONFIG_HOME=" + home, "HELM_DATA_HOME=" + home,
	}}
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	harness.Check(t, err)
	return string(content)
}

func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	harness.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	harness.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func parse(t *testing.T, manifests string) []*unstructured.Unstructured {
	t.Helper()
	documents, err := manifest.Read("manifests", strings.NewReader(manifests))
	harness.Check(t, err)
	var objects []*unstructured.Unstructured
	for _, document := range documents {
		objects = append(objects, document.Objects...)
	}
	return objects
}

// apply is a server-side apply, which refuses unknown fields.
func apply(t *testing.T, c *harness.Cluster, manifests string, options ...client.ApplyOption) {
	t.Helper()
	options = append(options, client.FieldOwner("test"), client.ForceOwnership)
	for _, object := range parse(t, manifests) {
		harness.Check(t, c.Client.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object), options...))
	}
}

func freePort(t *testing.T) string {
	t.Helper()
	port, err := controlplane.FreePort(t.Context())
	harness.Check(t, err)
	return port
}

func inject(t *testing.T, c *harness.Cluster, manifests, rulesName, shard string, flags ...string) string {
	t.Helper()
	args := []string{"inject", "--rules", rulesName, "--shard", shard, "--image", "shardgate:dev"}
	result := c.ShardgateWithInput(t, manifests, append(args, flags...)...)
	if result.ExitCode != 0 {
		t.Fatalf("shardgate inject: %s", result.Stderr)
	}
	return result.Stdout
}
