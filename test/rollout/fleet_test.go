// Package rollout tests ShardRollout end to end, with real proxies and the sample operator.
package rollout

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestMain(m *testing.M) { harness.Main(m) }

// The versions of the operator, and the exit codes of --wait.
const (
	v1, v2, v3 = "1.0.0", "2.0.0", "3.0.0"

	exitCompleted, exitError, exitUsage, exitAwaiting, exitPaused, exitAborted = 0, 1, 2, 3, 4, 5
)

// fleet is a ShardRules whose Databases share a namespace, and start out with v1 in stable.
type fleet struct {
	*harness.Cluster
	t         *testing.T
	kind      harness.Databases
	rules     *rules.ShardRules
	namespace string
	databases map[string]*unstructured.Unstructured
	history   *history
}

func sharedCluster(t *testing.T) *harness.Cluster {
	t.Parallel()
	c := harness.Shared(t)
	c.Controller(t)
	return c
}

// newFleet takes additions to the rules' spec, as YAML.
func newFleet(t *testing.T, c *harness.Cluster, spec string) *fleet {
	f := &fleet{Cluster: c, t: t, kind: c.NewDatabases(t), namespace: c.Namespace(t, "fleet"), databases: map[string]*unstructured.Unstructured{}}
	f.rules = f.kind.Rules()
	harness.Check(t, yaml.UnmarshalStrict([]byte(spec), &f.rules.Spec))
	c.CreateRules(t, f.rules)
	f.history = watchHistory(t, c, f.kind, f.rules.Name)
	return f
}

// serve runs a version of the operator in a shard.
func (f *fleet) serve(shard, version string, flags ...string) *harness.Proxy {
	f.t.Helper()
	proxy := f.StartProxy(f.t, f.rules.Name, shard)
	f.kind.StartOperator(f.t, proxy.Kubeconfig, version, append(flags, "--namespace="+f.namespace)...)
	return proxy
}

// create makes Databases, and waits until the given version has built them.
func (f *fleet) create(version string, names ...string) {
	f.t.Helper()
	for _, name := range names {
		f.databases[name] = f.kind.New(f.namespace, name)
		f.Create(f.t, f.databases[name])
	}
	f.waitRunBy(version, names...)
}

func (f *fleet) waitRunBy(version string, names ...string) {
	f.t.Helper()
	for _, name := range names {
		f.WaitReconciled(f.t, version, f.databases[name])
	}
}

// setBroken makes a Database unhealthy or mends it, and waits until the given version has seen that.
func (f *fleet) setBroken(name string, broken bool, version string) {
	f.t.Helper()
	f.Patch(f.t, f.databases[name], fmt.Sprintf(`{"spec":{"broken":%t}}`, broken))
	f.waitRunBy(version, name)
}

// keepsHandovers checks that for a while there have been n handovers, and no more.
func (f *fleet) keepsHandovers(n int, period time.Duration) {
	f.t.Helper()
	harness.Consistently(f.t, period, "no other unit moves", func() error {
		if moved := f.history.handovers(n); len(moved) != n {
			return fmt.Errorf("%v have", moved)
		}
		return nil
	})
}

// manifest is a rollout from stable to canary with a short minHealthy, unless the spec, in YAML, differs.
func (f *fleet) manifest(spec string) *unstructured.Unstructured {
	f.t.Helper()
	fields := map[string]any{"shardRules": f.rules.Name, "from": harness.Stable, "to": harness.Canary, "minHealthy": "500ms"}
	harness.Check(f.t, yaml.Unmarshal([]byte(spec), &fields))
	rollout := &unstructured.Unstructured{Object: map[string]any{"spec": fields}}
	rollout.SetGroupVersionKind(rules.GroupVersion.WithKind("ShardRollout"))
	rollout.SetName(harness.UniqueName("rollout"))
	return rollout
}

func (f *fleet) start(spec string) *unstructured.Unstructured {
	f.t.Helper()
	rollout := f.manifest(spec)
	f.Create(f.t, rollout)
	return rollout
}

// shardgate runs a command that must exit with the code, and returns all that it printed.
func (f *fleet) shardgate(code int, args ...string) string {
	f.t.Helper()
	result := f.Shardgate(f.t, args...)
	if result.ExitCode != code {
		f.t.Fatalf("shardgate %s exited with %d, want %d:\n%s%s", strings.Join(args, " "), result.ExitCode, code, result.Stdout, result.Stderr)
	}
	return result.Stdout + result.Stderr
}

// wait runs a verb of shardgate rollout with --wait.
func (f *fleet) wait(code int, verb string, rollout client.Object) string {
	f.t.Helper()
	return f.shardgate(code, "rollout", verb, rollout.GetName(), "--wait", "--timeout=150s")
}

func (f *fleet) status(rollout client.Object) rules.ShardRolloutStatus {
	f.t.Helper()
	var current rules.ShardRollout
	harness.Check(f.t, f.Client.Get(f.t.Context(), client.ObjectKeyFromObject(rollout), &current))
	return current.Status
}

func (f *fleet) waitReason(rollout client.Object, condition, reason string) rules.ShardRolloutStatus {
	f.t.Helper()
	var status rules.ShardRolloutStatus
	harness.Eventually(f.t, condition+" has the reason "+reason, func() error {
		status = f.status(rollout)
		if found := meta.FindStatusCondition(status.Conditions, condition); found == nil || found.Reason != reason {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
	return status
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}
