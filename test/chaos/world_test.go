package chaos

import (
	"fmt"
	"path"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// world is one test's kinds, units, rules and operators. The test ends with a verdict on its record.
type world struct {
	cluster *harness.Cluster
	// name is the ShardRules', and begins the name of each namespace.
	name      string
	kinds     map[string]harness.Kind
	record    record
	operators []*operator
	// sidecars has the proxies of the operators and of the sample operators.
	sidecars []sidecar
	verdict  verdict

	mu    sync.Mutex // guards units
	units []*unit
}

func newWorld(t *testing.T, c *harness.Cluster) *world {
	t.Helper()
	c.Install(t)
	w := &world{cluster: c, name: harness.UniqueName("chaos"), record: record{state: newState()}, kinds: map[string]harness.Kind{
		databases: c.NewKind(t, "Database"), dashboards: c.NewKind(t, "Dashboard"), configMaps: {Kind: "ConfigMap"}, secrets: {Kind: "Secret"},
	}}
	for _, resource := range watched {
		w.record.follow(t, c, resource, path.Join("/registry", w.kinds[resource].Group, resource, w.name))
	}
	w.record.follow(t, c, assignments, path.Join("/registry", rules.GroupVersion.Group, assignments, w.name))
	return w
}

func (w *world) gvr(resource string) schema.GroupVersionResource { return w.kinds[resource].GVR() }

func (w *world) addNamespace(t *testing.T, suffix string) string {
	t.Helper()
	name := w.name + "-" + suffix
	w.cluster.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	return name
}

// createRules makes the first shard the default.
func (w *world) createRules(t *testing.T, settle time.Duration, shards []string, list ...rules.Rule) {
	t.Helper()
	dashboard := w.kinds[dashboards].Root()
	dashboard.References = []rules.Reference{{Path: "spec.database", Kind: w.kinds[databases].Kind}}
	dashboard.Healthy = "true" // Nothing writes its status.
	shardRules := harness.NewRules(w.kinds[databases].Root(), dashboard)
	shardRules.Name = w.name
	spec := &shardRules.Spec
	spec.Settle.Duration, spec.DefaultShard, spec.Shards, spec.Rules = settle, shards[0], nil, list
	for _, shard := range shards {
		spec.Shards = append(spec.Shards, rules.Shard{Name: shard})
	}
	w.cluster.CreateRules(t, shardRules)
}

func (w *world) route(t *testing.T, list ...rules.Rule) {
	t.Helper()
	w.cluster.EditRules(t, w.name, func(spec *rules.ShardRulesSpec) { spec.Rules = list })
}

// launchSidecar starts a proxy behind a relay, and does not wait for it.
func (w *world) launchSidecar(t *testing.T, shard string, upstream *relay) sidecar {
	t.Helper()
	s := sidecar{upstream, w.cluster.LaunchProxy(t, w.name, shard, "--kubeconfig="+upstream.kubeconfig)}
	w.sidecars = append(w.sidecars, s)
	return s
}

// launch returns an operator that has yet to connect to its proxy.
func (w *world) launch(t *testing.T, shard string, upstream *relay) *operator {
	t.Helper()
	o := &operator{
		operatorLog: &operatorLog{name: fmt.Sprintf("%s-%d", shard, len(w.operators)), shard: shard, received: map[key][]receivedEvent{}, watching: map[string][]period{}},
		world:       w, sidecar: w.launchSidecar(t, shard, upstream),
	}
	w.operators = append(w.operators, o)
	return o
}

// addOperator starts a proxy and its operator. Every other one streams its lists.
func (w *world) addOperator(t *testing.T, shard string) *operator {
	t.Helper()
	o := w.launch(t, shard, newRelay(t, w.cluster.Config))
	o.connect(t, len(w.operators)%2 == 0)
	return o
}

const shownViolations = 20

// judge fails the test for every violation so far. Deferred, it explains a test that has already failed too.
func (w *world) judge(t *testing.T) {
	t.Helper()
	history := w.record.inOrder()
	var logs []*operatorLog
	for _, o := range w.operators {
		o.mu.Lock()
		defer o.mu.Unlock()
		logs = append(logs, o.operatorLog)
	}
	w.verdict = judge(history, logs)
	for _, violation := range w.verdict.violations[:min(len(w.verdict.violations), shownViolations)] {
		t.Error(violation)
	}
	if more := len(w.verdict.violations) - shownViolations; more > 0 {
		t.Errorf("and %d more violations", more)
	}
}
