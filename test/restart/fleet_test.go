package restart

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// fleet has a proxy and an operator for each shard. An operator's version is the name of its shard.
type fleet struct {
	*harness.Cluster
	kind                      harness.Kind
	rules, namespace, journal string
	proxies                   map[string]*harness.Proxy
	operators                 map[string]*harness.Program
	// stopRestarting leaves a shard's operator down once it has ended.
	stopRestarting map[string]func()
}

// newFleet has no operators yet.
func newFleet(t *testing.T, handover rules.HandoverMode, proxyFlags ...string) *fleet {
	t.Helper()
	t.Parallel()
	needsLinux(t)
	cluster := harness.Shared(t)
	cluster.Controller(t)
	f := &fleet{
		Cluster: cluster, kind: cluster.NewKind(t, "Database"), namespace: cluster.Namespace(t, "restart"), journal: filepath.Join(t.TempDir(), "journal"),
		proxies: map[string]*harness.Proxy{}, operators: map[string]*harness.Program{}, stopRestarting: map[string]func(){},
	}
	harness.Check(t, os.WriteFile(f.journal, nil, 0o600))
	shardRules := harness.NewRules(f.kind.Root())
	shardRules.Spec.Handover, f.rules = handover, shardRules.Name
	cluster.CreateRules(t, shardRules)
	for _, shard := range []string{stable, canary} {
		f.proxies[shard] = cluster.StartProxy(t, f.rules, shard, proxyFlags...)
	}

	peering := harness.Kind{Group: "kopf.dev", Kind: "ClusterKopfPeering", ClusterScoped: true}
	crd := peering.CRD()
	crd.Spec.Versions[0].Subresources = nil // This is how kopf defines it.
	harness.Check(t, client.IgnoreAlreadyExists(f.Client.Create(t.Context(), crd)))
	harness.Eventually(t, "a peering can be created", func() error { return f.Client.Create(t.Context(), peering.New("", f.kind.Group)) })
	return f
}

func (f *fleet) startOperators(t *testing.T, flags ...string) {
	t.Helper()
	for shard, proxy := range f.proxies {
		args := append([]string{"--group=" + f.kind.Group, "--version=" + shard, "--journal=" + f.journal}, flags...)
		f.operators[shard] = harness.StartProgram(t, "handlers-"+shard, harness.Build(t, "test/handlers"), args, "KUBECONFIG="+proxy.Kubeconfig)
		f.stopRestarting[shard] = f.operators[shard].KeepRunning(t)
	}
}

// create makes Databases, and waits until the shard has handled them.
func (f *fleet) create(t *testing.T, shard string, names ...string) {
	t.Helper()
	for _, name := range names {
		database := f.kind.New(f.namespace, name)
		database.SetLabels(map[string]string{"name": name})
		f.Create(t, database)
	}
	f.waitHandled(t, shard, names...)
}

func (f *fleet) database(name string) *unstructured.Unstructured {
	return f.kind.New(f.namespace, name)
}

func (f *fleet) waitHandled(t *testing.T, shard string, names ...string) {
	t.Helper()
	for _, name := range names {
		f.WaitReconciled(t, shard, f.database(name))
	}
}

func named(names ...string) rules.Match {
	return rules.Match{ObjectSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: "name", Operator: metav1.LabelSelectorOpIn, Values: names},
	}}}
}

// giveToCanary leaves all other Databases to stable, and does not wait.
func (f *fleet) giveToCanary(t *testing.T, names ...string) {
	t.Helper()
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Rules = []rules.Rule{{Name: canary, Shard: canary, Match: named(names...)}}
	})
}

// waitMessage waits until the rules are not Ready, with a message that has the text.
func (f *fleet) waitMessage(t *testing.T, text string) {
	t.Helper()
	f.WaitRules(t, f.rules, "says "+text, func(status rules.ShardRulesStatus) bool {
		ready := meta.FindStatusCondition(status.Conditions, rules.ConditionReady)
		return ready != nil && ready.Status == metav1.ConditionFalse && strings.Contains(ready.Message, text)
	})
}

// actors returns the shard behind each such action in the journal.
func (f *fleet) actors(t *testing.T, action, name string) (shards []string) {
	t.Helper()
	journal, err := os.ReadFile(f.journal)
	harness.Check(t, err)
	for line := range strings.Lines(string(journal)) {
		if shard, found := strings.CutSuffix(line, " "+action+" "+name+"\n"); found {
			shards = append(shards, shard)
		}
	}
	return shards
}

// expectActors waits until exactly these shards have taken an action, in this order.
func (f *fleet) expectActors(t *testing.T, action, name string, want ...string) {
	t.Helper()
	expectSequence(t, action+" "+name, want, func() []string { return f.actors(t, action, name) })
}

// expectTimers waits until these shards have run a Database's timer, each only after the one before it had stopped.
func (f *fleet) expectTimers(t *testing.T, name string, want ...string) {
	t.Helper()
	expectSequence(t, "the timer of "+name, want, func() []string { return slices.Compact(f.actors(t, "tick", name)) })
}

func expectSequence(t *testing.T, what string, want []string, read func() []string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the journal has %v for %s", want, what), func() error {
		got := read()
		if len(got) > len(want) || !slices.Equal(got, want[:len(got)]) {
			t.Fatalf("the journal has %v for %s, want %v", got, what, want)
		}
		if len(got) < len(want) {
			return fmt.Errorf("it has %v", got)
		}
		return nil
	})
}

// expectStarts waits until a shard's operator has been started so many times, and no more.
func (f *fleet) expectStarts(t *testing.T, shard string, want int) {
	t.Helper()
	expectSequence(t, "the starts", slices.Repeat([]string{shard}, want), func() []string {
		return slices.DeleteFunc(f.actors(t, "start", "-"), func(actor string) bool { return actor != shard })
	})
}

// delete deletes a Database, and waits until it has gone.
func (f *fleet) delete(t *testing.T, name string) {
	t.Helper()
	harness.Check(t, f.Client.Delete(t.Context(), f.database(name)))
	f.waitGone(t, name)
}

func (f *fleet) waitGone(t *testing.T, name string) {
	t.Helper()
	harness.Eventually(t, name+" has gone", func() error {
		database := f.database(name)
		if err := f.Client.Get(t.Context(), client.ObjectKeyFromObject(database), database); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("it has the finalizers %v", database.GetFinalizers())
	})
}
