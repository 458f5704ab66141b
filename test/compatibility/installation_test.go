package compatibility

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	stable = harness.Stable
	canary = harness.Canary
)

// versions gives the sample operator's version in each shard.
var versions = map[string]string{stable: "1.0.0", canary: "2.0.0"}

// installation is a cluster with a controller, and a proxy and an operator for each shard.
// Each of Shardgate's processes can be replaced by another build, while the operators keep running.
type installation struct {
	*harness.Cluster
	databases  harness.Databases
	rules      string
	controller *harness.Server
	proxies    map[string]*harness.Proxy
	operators  map[string]*harness.Program

	// traveller is the Database that moves between the shards, and owners lists the shards that it has had.
	traveller *unstructured.Unstructured
	owners    []string
}

// install runs everything from one build.
func install(t *testing.T, b build) *installation {
	t.Helper()
	// Each proxy has a user named after its shard, so that the audit log tells them apart.
	cluster := harness.NewCluster(t, controlplane.Options{
		AuditPolicy: harness.AuditWrites,
		Users:       map[string][]string{stable: {"system:masters"}, canary: {"system:masters"}},
	})
	in := &installation{Cluster: cluster, proxies: map[string]*harness.Proxy{}, operators: map[string]*harness.Program{}}
	in.expectExit(t, 0, b, "install")
	in.databases = cluster.NewDatabases(t)

	const anyAdminPort = "--admin-listen=127.0.0.1:0"
	args := []string{"controller", anyAdminPort, "--leader-elect-lease-duration=1m"}
	in.controller = &harness.Server{Program: harness.StartProgram(t, "controller", b.binary, args, useKubeconfig(cluster.Kubeconfig)...)}
	in.controller.WaitReady(t)
	shardRules := in.databases.Rules()
	in.rules = shardRules.Name
	cluster.CreateRules(t, shardRules)

	for shard, version := range versions {
		port, err := controlplane.FreePort(t.Context())
		harness.Check(t, err)
		proxy := &harness.Proxy{Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
		args := []string{"proxy", anyAdminPort, "--rules=" + in.rules, "--shard=" + shard, "--listen=127.0.0.1:" + port, "--write-kubeconfig=" + proxy.Kubeconfig}
		proxy.Program = harness.StartProgram(t, "proxy-"+shard, b.binary, args, useKubeconfig(harness.Kubeconfig(t, cluster.User(shard), ""))...)
		proxy.WaitReady(t)
		in.proxies[shard], in.operators[shard] = proxy, in.databases.StartOperator(t, proxy.Kubeconfig, version)
	}
	in.traveller, in.owners = in.newDatabase(t, "traveller"), []string{stable}
	in.WaitReconciled(t, versions[stable], in.traveller)
	return in
}

func (in *installation) newDatabase(t *testing.T, namespacePrefix string) *unstructured.Unstructured {
	t.Helper()
	database := in.databases.New(in.Namespace(t, namespacePrefix), "orders")
	in.Create(t, database)
	return database
}

// expectExit runs a build's command line against the cluster.
func (in *installation) expectExit(t *testing.T, code int, b build, args ...string) {
	t.Helper()
	if result := run(t, "", useKubeconfig(in.Kubeconfig), b.binary, args...); result.ExitCode != code {
		t.Fatalf("%s %v exited with %d, want %d:\n%s%s", b.binary, args, result.ExitCode, code, result.Stdout, result.Stderr)
	}
}

// replace restarts a controller or a proxy from another build, with the same flags and files.
func replace(t *testing.T, server *harness.Server, b build) {
	t.Helper()
	if code := server.Stop(t); code != 0 {
		t.Fatalf("%s exited with %d", server.Path, code)
	}
	server.Path = b.binary
	server.Start(t)
	server.WaitReady(t)
}

// replaceProxy restarts a shard's proxy from another build, and checks that it has taken over the files of the last one.
func (in *installation) replaceProxy(t *testing.T, shard string, b build) {
	t.Helper()
	proxy := in.proxies[shard]
	kubeconfig, err := os.ReadFile(proxy.Kubeconfig)
	harness.Check(t, err)
	watches := storedWatches(t, proxy)
	if len(watches) == 0 {
		t.Fatalf("the proxy of %s has stored no watch", shard)
	}

	// The operator cannot open its watches again while it is stopped, so the new proxy can know them only from the file.
	in.operators[shard].Pause()
	defer in.operators[shard].Resume()
	replace(t, &proxy.Server, b)

	// One more watch makes the new proxy write the file again, from what it knows.
	added := storedWatch{Resource: "secrets", Namespace: harness.UniqueName("unrelated")}
	// It is an informer's, because the release keeps its fences shut for minutes after a watch that does not come back.
	go coreinformers.NewSecretInformer(proxy.Kube, added.Namespace, 0, nil).RunWithContext(t.Context())
	harness.Eventually(t, "the new proxy has stored the watches", func() error {
		if !storedWatches(t, proxy).Has(added) {
			return errors.New("the file lacks the new one")
		}
		return nil
	})
	for lost := range watches.Difference(storedWatches(t, proxy)) {
		t.Errorf("the proxy of %s has forgotten the watch %+v", shard, lost)
	}
	rewritten, err := os.ReadFile(proxy.Kubeconfig)
	harness.Check(t, err)
	if !bytes.Equal(rewritten, kubeconfig) {
		t.Errorf("the proxy of %s has another certificate, token or port", shard)
	}
}

// moveThereAndBack moves the traveller to the canary and back. By the audit log, the shards must have written it in turn.
func (in *installation) moveThereAndBack(t *testing.T) {
	t.Helper()
	namespace := in.traveller.GetNamespace()
	for _, shard := range []string{canary, stable} {
		in.EditRules(t, in.rules, func(spec *rules.ShardRulesSpec) { spec.Rules = []rules.Rule{harness.NamespacesTo(shard, namespace)} })
		// An edit during the handover gives both operators a reason to write.
		in.Patch(t, in.traveller, fmt.Sprintf(`{"spec": {"note": %q}}`, harness.UniqueName("change")))
		in.WaitReady(t, in.rules)
		in.WaitReconciled(t, versions[shard], in.traveller)
		in.owners = append(in.owners, shard)
	}
	harness.Eventually(t, "the shards have written in turn", func() error {
		var writers []string
		for _, write := range in.Writes(t, namespace) {
			if versions[write.User.Username] != "" && write.ObjectRef.Resource != "events" && !strings.Contains(write.RequestURI, "dryRun=") {
				writers = append(writers, write.User.Username)
			}
			if write.ObjectRef.Resource == "secrets" && write.Verb != "create" && !strings.Contains(write.RequestURI, "dryRun=") {
				t.Fatalf("%s was allowed to %s the password", write.User.Username, write.Verb)
			}
		}
		if writers = slices.Compact(writers); !slices.Equal(writers, in.owners) {
			return fmt.Errorf("the writers were %v, want %v", writers, in.owners)
		}
		return nil
	})
}
