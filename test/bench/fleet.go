package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	namespaces = 100
	shardLabel = "bench.example.com/shard"
	// Every tenth root, all in the first two shards, is in the batch that moves at once.
	batchLabel = "bench.example.com/batch"
)

var shards = []string{"s0", "s1", "s2", "s3"}

// fleet is roots in four shards. Root i is in shard i%4.
type fleet struct {
	*harness.Cluster
	kind       harness.Kind
	size       int
	rules      string
	controller *harness.Server
}

func newCluster(t harness.T, size int) *fleet {
	f := &fleet{Cluster: harness.NewCluster(t, controlplane.Options{}), size: size}
	f.kind = f.NewKind(t, "Widget")
	inParallel(t, namespaces, func(i int) error {
		return f.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespaceOf(i * len(shards))}})
	})
	return f
}

func newFleet(t harness.T, size int) *fleet {
	fmt.Fprintf(os.Stderr, "creating %d roots and as many Pods\n", size)
	f := newCluster(t, size)
	f.createRootsAndPods(t)
	f.assign(t)
	return f
}

// assign starts the controller, and waits until it has assigned every root.
func (f *fleet) assign(t harness.T) {
	f.controller = f.StartController(t)
	f.createRules(t)
	f.awaitUnits(t, f.size)
	f.WaitPlaced(t, f.rules)
}

func (f *fleet) createRules(t harness.T) {
	shardRules := harness.NewRules(f.kind.Root())
	shardRules.Spec.Shards, shardRules.Spec.DefaultShard, shardRules.Spec.Settle = nil, shards[0], &metav1.Duration{Duration: settle}
	for _, shard := range shards {
		shardRules.Spec.Shards = append(shardRules.Spec.Shards, rules.Shard{Name: shard})
		shardRules.Spec.Rules = append(shardRules.Spec.Rules, labelRule(shardLabel, shard, shard))
	}
	f.Create(t, shardRules)
	f.rules = shardRules.Name
}

func (f *fleet) awaitUnits(t harness.T, count int) {
	began := time.Now()
	harness.EventuallyWithin(t, 30*time.Minute, "every root is assigned", func() error {
		time.Sleep(time.Since(began) / 100) // Frequent scrapes would slow down a long wait, and this adds at most 1% to it.
		if units := f.controller.Metric(t, "shardgate_units", nil); int(units) != count {
			return fmt.Errorf("%v are", units)
		}
		return nil
	})
}

func labelRule(key, value, shard string) rules.Rule {
	return rules.Rule{Name: "is-" + value, Shard: shard, Match: rules.Match{ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}}}
}

func namespaceOf(i int) string { return fmt.Sprintf("tenant-%d", i/len(shards)%namespaces) }

func nameOf(i int) string { return fmt.Sprintf("widget-%d", i) }

// root returns root i, with about as many bytes of spec as given.
func (f *fleet) root(i, bytes int) *unstructured.Unstructured {
	root := f.kind.New(namespaceOf(i), nameOf(i))
	labels := map[string]string{shardLabel: shards[i%len(shards)], "app.kubernetes.io/name": "widget"}
	if i%20 < 2 {
		labels[batchLabel] = "batch"
	}
	root.SetLabels(labels)
	var settings []string
	for n := range bytes / 46 {
		settings = append(settings, fmt.Sprintf("setting.number.%02d=%s", n, strings.Repeat("v", 25)))
	}
	_ = unstructured.SetNestedStringSlice(root.Object, settings, "spec", "settings") // spec is new, so this cannot fail
	return root
}

func podOf(root *unstructured.Unstructured) *corev1.Pod {
	container := corev1.Container{Name: "main", Image: "registry.example.com/widget:1.0.0"}
	for n := range 30 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprintf("SETTING_%02d", n), Value: strings.Repeat("v", 30)})
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: root.GetNamespace(), Name: root.GetName() + "-0", OwnerReferences: harness.OwnedBy(root),
			Labels: map[string]string{"app.kubernetes.io/name": "widget", "app.kubernetes.io/instance": root.GetName()},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{container}},
	}
}

// configMapOf returns a child of root i that is linked by its label.
func (f *fleet) configMapOf(i int, name string, bytes int) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespaceOf(i), Name: name, Labels: map[string]string{f.kind.ChildLabel(): nameOf(i)}},
		Data:       map[string]string{"settings": strings.Repeat("v", bytes)},
	}
}

// startProxy starts a proxy that releases its Lease at the end, so that no later move waits for it.
func (f *fleet) startProxy(t harness.T, shard string, flags ...string) *harness.Proxy {
	proxy := f.StartProxy(t, f.rules, shard, flags...)
	t.Cleanup(func() { proxy.Stop(t) })
	return proxy
}

type operator struct {
	*harness.Program
	syncSeconds, heapMB float64
}

func (f *fleet) startOperator(t harness.T, kubeconfig, children string) operator {
	program := startRole(t, "operator", kubeconfig, f.kind.Group, children)
	synced := program.WaitLog(t, `synced (\S+) (\d+) (\d+)\n`)
	if roots := int(number(t, synced[3])); roots < f.size/len(shards)/2 {
		t.Fatalf("the operator has only %d roots", roots)
	}
	return operator{program, number(t, synced[1]), number(t, synced[2]) / megabyte}
}

func startRole(t harness.T, args ...string) *harness.Program {
	self, err := os.Executable()
	harness.Check(t, err)
	return harness.StartProgram(t, args[0], self, args)
}
