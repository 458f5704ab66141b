package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// versions gives the sample operator's version in each shard.
var versions = map[string]string{stable: "1.0.0", canary: "2.0.0"}

// sharded is a ShardRules in force, with a proxy for each shard.
type sharded struct {
	*harness.Cluster
	rules      string
	controller *harness.Server
	proxies    map[string]*harness.Proxy
}

func startSharded(t *testing.T, cluster *harness.Cluster, shardRules *rules.ShardRules) *sharded {
	t.Helper()
	s := &sharded{Cluster: cluster, rules: shardRules.Name, controller: cluster.Controller(t), proxies: map[string]*harness.Proxy{}}
	cluster.CreateRules(t, shardRules)
	for _, shard := range shards {
		s.proxies[shard] = s.launchProxy(t, shard)
	}
	for _, proxy := range s.proxies {
		proxy.WaitReady(t)
	}
	return s
}

func (s *sharded) launchProxy(t *testing.T, shard string) *harness.Proxy {
	t.Helper()
	return s.LaunchProxy(t, s.rules, shard, "--kubeconfig="+harness.Kubeconfig(t, s.User(shard), ""))
}

// writes returns the accepted writes of all shards in a namespace. Events are left out: they are shared.
// So are the dry runs with which a proxy finds out what a write would do.
func (s *sharded) writes(t *testing.T, namespace string) []auditv1.Event {
	t.Helper()
	return slices.DeleteFunc(s.Writes(t, namespace), func(write auditv1.Event) bool {
		return s.proxies[write.User.Username] == nil || write.ObjectRef.Resource == "events" || strings.Contains(write.RequestURI, "dryRun=")
	})
}

// expectWriters checks that these shards wrote in a namespace, one after the other, and no other did.
func (s *sharded) expectWriters(t *testing.T, namespace string, want ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("the writers in %s are %v", namespace, want), func() error {
		var writers, history []string
		for _, write := range s.writes(t, namespace) {
			writers = append(writers, write.User.Username)
			history = append(history, fmt.Sprintf("\n%s %s %s", write.User.Username, write.Verb, write.RequestURI))
		}
		writers = slices.Compact(writers)
		if len(writers) > len(want) || !slices.Equal(writers, want[:len(writers)]) {
			t.Fatalf("the writers in %s were %v, want %v: %v", namespace, writers, want, history)
		}
		if len(writers) < len(want) {
			return fmt.Errorf("so far they are %v", writers)
		}
		return nil
	})
}

// count says how many of the shards' accepted writes in a namespace had this verb and resource.
func (s *sharded) count(t *testing.T, namespace, verb, resource string) (count int) {
	t.Helper()
	for _, write := range s.writes(t, namespace) {
		if write.Verb == verb && write.ObjectRef.Resource == resource && write.ObjectRef.Subresource == "" {
			count++
		}
	}
	return count
}

func (s *sharded) expectNoRelist(t *testing.T) {
	t.Helper()
	for shard, proxy := range s.proxies {
		if relists := proxy.Metric(t, "shardgate_forced_relists_total", nil); relists != 0 {
			t.Errorf("%s forced %v relists, want none", shard, relists)
		}
	}
}

// fleet is sharded with a version of the sample operator behind each proxy.
type fleet struct {
	*sharded
	databases harness.Databases
	operators map[string]*harness.Program
}

func startFleet(t *testing.T, list ...rules.Rule) *fleet {
	t.Helper()
	f := newFleet(t, func(spec *rules.ShardRulesSpec) { spec.Rules = list })
	f.startOperators(t, nil)
	return f
}

// newFleet has no operators yet.
func newFleet(t *testing.T, edits ...func(*rules.ShardRulesSpec)) *fleet {
	t.Helper()
	cluster := harness.Shared(t)
	f := &fleet{databases: cluster.NewDatabases(t), operators: map[string]*harness.Program{}}
	shardRules := f.databases.Rules()
	for _, edit := range edits {
		edit(&shardRules.Spec)
	}
	f.sharded = startSharded(t, cluster, shardRules)
	return f
}

// habits are the flags of each shard's operator.
type habits map[string][]string

func inBothShards(flags ...string) habits { return habits{stable: flags, canary: flags} }

func (f *fleet) startOperators(t *testing.T, flags habits) {
	t.Helper()
	for _, shard := range shards {
		f.operators[shard] = f.databases.LaunchOperator(t, f.proxies[shard].Kubeconfig, versions[shard], flags[shard]...)
	}
	for _, operator := range f.operators {
		harness.WaitReconciling(t, operator)
	}
}

// move gives a Database's namespace to a shard, and waits until that shard's operator has reconciled it.
func (f *fleet) move(t *testing.T, database *unstructured.Unstructured, shard string) {
	t.Helper()
	f.Route(t, f.rules, harness.NamespacesTo(shard, database.GetNamespace()))
	f.WaitReconciled(t, versions[shard], database)
}

// newDatabase creates a Database in a namespace of its own.
func (f *fleet) newDatabase(t *testing.T, namespacePrefix string) *unstructured.Unstructured {
	t.Helper()
	database := f.databases.New(f.Namespace(t, namespacePrefix), "orders")
	f.Create(t, database)
	return database
}

// expectManaged waits until a shard's operator has reconciled a Database, and checks that its
// StatefulSet is of that version and has been written so many times.
func (f *fleet) expectManaged(t *testing.T, database *unstructured.Unstructured, shard string, generation int64) {
	t.Helper()
	f.WaitReconciled(t, versions[shard], database)
	var set appsv1.StatefulSet
	harness.Check(t, f.Client.Get(t.Context(), client.ObjectKeyFromObject(database), &set))
	image, want := set.Spec.Template.Spec.Containers[0].Image, "example.com/database:"+versions[shard]
	if image != want || set.Generation != generation {
		t.Fatalf("StatefulSet %s has %s at generation %d, want %s at %d", client.ObjectKeyFromObject(&set), image, set.Generation, want, generation)
	}
}

// exercise shows that a shard's operator is at work on a Database now, by having it act on a change.
func (f *fleet) exercise(t *testing.T, database *unstructured.Unstructured, shard string) {
	t.Helper()
	f.Patch(t, database, fmt.Sprintf(`{"spec": {"note": %q}}`, harness.UniqueName("change")))
	f.WaitReconciled(t, versions[shard], database)
}

func canarySelector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"track": canary}}
}

func expectMetric(t *testing.T, server *harness.Server, name string, labels harness.Labels, want float64) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s%v is %v", name, labels, want), func() error {
		if got := server.Metric(t, name, labels); got != want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}
