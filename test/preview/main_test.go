// Package preview tests previews against a real API server, with the sample operator in a sandbox and with scripts that
// play an operator.
package preview

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/preview"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/internal/preview/sandbox"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
)

// auditBodies records each write with its body, where a delete has its dryRun, and every request for a connection.
const auditBodies = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Request
  userGroups: [system:serviceaccounts]
`

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "call-then-run" {
		callThenRun(os.Args[2], os.Args[3:])
	}
	harness.MainWith(m, controlplane.Options{AuditPolicy: auditBodies})
}

// callThenRun plays an operator that connects to its database as it starts.
func callThenRun(address string, command []string) {
	if connection, err := new(net.Dialer).DialContext(context.Background(), "tcp", address); err == nil {
		_ = connection.Close()
	}
	fmt.Fprintln(os.Stderr, syscall.Exec(command[0], command, os.Environ()))
	os.Exit(1)
}

// fleet is a kind of the test's own, with the Databases orders and users in one namespace.
type fleet struct {
	*harness.Cluster
	harness.Databases
	namespace     string
	orders, users *unstructured.Unstructured
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	cluster := harness.Shared(t)
	f := &fleet{Cluster: cluster, Databases: cluster.NewDatabases(t), namespace: cluster.Namespace(t, "shop")}
	f.orders, f.users = f.New(f.namespace, "orders"), f.New(f.namespace, "users")
	f.Create(t, f.orders, f.users)
	return f
}

// build has version 1.0.0 make the fleet's objects. It goes on running, and holds the leader lease.
func (f *fleet) build(t *testing.T, kubeconfig string, flags ...string) {
	t.Helper()
	f.StartOperator(t, kubeconfig, "1.0.0", flags...)
	f.WaitReconciled(t, "1.0.0", f.orders, f.users)
}

// sample returns a version of the sample operator, in a sandbox.
func (f *fleet) sample(t *testing.T, version string, flags ...string) preview.Version {
	t.Helper()
	command := append([]string{harness.Build(t, "test/operator"), "--group=" + f.Group, "--version=" + version, "--lease=" + f.Lease()}, flags...)
	return preview.Version{Name: version, Sandbox: sandbox.Local{Command: command, Namespace: "default", Shardgate: harness.Build(t, "cmd/shardgate"), Log: t.Output()}}
}

// options waits long for a unit that is silent. A test that expects silence shortens the timeout.
func (f *fleet) options(next preview.Version) preview.Options {
	return preview.Options{Config: f.Config, Rules: f.Rules(), Next: next, Quiet: time.Second, Timeout: 4 * time.Minute}
}

func run(t *testing.T, options preview.Options) *result.Result {
	t.Helper()
	found, err := preview.Run(t.Context(), options)
	if errors.Is(err, sandbox.ErrNotIsolated) {
		testenv.Lacks(t, err.Error())
	}
	harness.Check(t, err)
	return found
}

func unitOf(t *testing.T, found *result.Result, name string) result.Unit {
	t.Helper()
	for _, unit := range found.Units {
		if unit.Name == name {
			return unit
		}
	}
	t.Fatalf("the result lacks the unit %s: %+v", name, found)
	return result.Unit{}
}

func expectVerdicts(t *testing.T, found *result.Result, want map[string]result.Verdict) {
	t.Helper()
	got := map[string]result.Verdict{}
	for _, unit := range found.Units {
		got[unit.Name] = unit.Verdict
	}
	if !maps.Equal(got, want) {
		t.Errorf("the verdicts are %v, want %v, in %s", got, want, asJSON(t, found))
	}
}

// script is a sandbox whose operator is a function of the test.
type script func(ctx context.Context, config *rest.Config)

func (s script) Run(ctx context.Context, api http.Handler) error {
	server := httptest.NewServer(api)
	defer server.Close()
	defer server.CloseClientConnections()
	s(ctx, &rest.Config{Host: server.URL, QPS: -1})
	<-ctx.Done()
	return nil
}
