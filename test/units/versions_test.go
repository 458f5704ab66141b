package units_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const versionAnnotation = "example.com/controller-version"

func marked(version string) string {
	return fmt.Sprintf("metadata: {annotations: {%s: %q}}", versionAnnotation, version)
}

func TestANewVersionIsTriedInOneNamespace(t *testing.T) {
	f := newFleet(t)
	databases := f.NewDatabases(t)
	f.start(databases.Rules())
	databases.StartOperator(t, f.proxies[stable][0].Kubeconfig, "1.0.0")
	databases.StartOperator(t, f.proxies[canary][0].Kubeconfig, "2.0.0", "--namespace", f.early)

	tried, elsewhere := databases.New(f.early, "a"), databases.New(f.late, "a")
	f.Create(t, tried, elsewhere)
	old := []*unstructured.Unstructured{elsewhere}
	for range 3 {
		old = append(old, databases.New(f.Namespace(t, "meanwhile"), "a"))
		f.Create(t, old[len(old)-1])
	}
	f.WaitReconciled(t, "2.0.0", tried)
	f.WaitReconciled(t, "1.0.0", old...)
	f.WaitReady(t, f.name)

	f.EditRules(t, f.name, func(spec *rules.ShardRulesSpec) {
		spec.Rules = []rules.Rule{harness.NamespacesTo(canary, f.early, f.late)}
	})
	status := f.waitNotReady("unwatched", f.late+"/a", canary)
	if !slices.ContainsFunc(status.Shards, func(s rules.ShardStatus) bool { return s.Name == canary && s.Unwatched == 1 }) {
		t.Errorf("the shards are %+v", status.Shards)
	}
	f.Route(t, f.name, harness.NamespacesTo(canary, f.early))
}

func TestOldResourcesAreLeftAloneAndNewOnesReconciled(t *testing.T) {
	f := newFleet(t)
	databases := f.NewDatabases(t)
	pod := func(name, labels string, owners ...*unstructured.Unstructured) *unstructured.Unstructured {
		return f.create(harness.Kind{Kind: "Pod"}.New(f.late, name), "metadata: {labels: {"+labels+"}}, spec: {containers: [{name: a, image: a}]}", owners...)
	}
	labelled, owning := f.create(databases.New(f.late, "labelled"), ""), f.create(databases.New(f.late, "owning"), "")
	labelledPod := pod("labelled-0", databases.ChildLabel()+": labelled")
	owningPod := pod("owning-0", "", f.create(harness.Kind{Kind: "Service"}.New(f.late, "owning"), "spec: {clusterIP: None}", owning))

	shardRules := databases.Rules()
	shardRules.Spec.Shards[0].Accepts = ">=0.9.0"
	shardRules.Spec.Versioning = &rules.Versioning{Annotation: versionAnnotation, Unmarked: &rules.Unmarked{WithChildren: []string{"pods"}, Assume: "0.8.0"}}
	f.start(shardRules)
	databases.StartOperator(t, f.proxies[stable][0].Kubeconfig, "0.9.0")

	fresh := databases.New(f.late, "fresh")
	f.Create(t, fresh)
	f.WaitReconciled(t, "0.9.0", fresh)
	freshPod := pod("fresh-0", "", fresh)
	f.Patch(t, fresh, `{"metadata":{"labels":{"judge":"again"}}}`)
	f.has(stable, freshPod)
	f.keeps(stable, freshPod)

	f.has(held, labelled, labelledPod, owning, owningPod)
	for _, old := range []*unstructured.Unstructured{labelled, owning} {
		if got := f.assigned(old, held); !strings.Contains(got.Reason, "0.8.0 is not accepted by stable") || got.Grant != 1 {
			t.Errorf("%s: %+v", old.GetName(), got)
		}
		now, err := f.Dynamic.Resource(databases.GVR()).Namespace(f.late).Get(t.Context(), old.GetName(), metav1.GetOptions{})
		if err != nil || now.GetResourceVersion() != old.GetResourceVersion() {
			t.Errorf("%s has been written: %v %v", old.GetName(), now, err)
		}
	}

	f.Patch(t, labelled, fmt.Sprintf(`{"metadata":{"annotations":{%q:"0.9.0"}}}`, versionAnnotation))
	f.has(stable, labelledPod)
}

func TestVersionsAreReadAsPeopleWriteThem(t *testing.T) {
	f := newFleet(t)
	widgets := f.NewKind(t, "Widget")
	shardRules := harness.NewRules(widgets.Root())
	shardRules.Spec.Versioning = &rules.Versioning{Annotation: versionAnnotation}
	shardRules.Spec.Shards[0].Accepts = ">=0.9.0"
	shardRules.Spec.Rules = []rules.Rule{{Name: "recent", Match: rules.Match{Version: ">=1.2"}, Shard: canary}}
	f.start(shardRules)

	roots := map[string]*unstructured.Unstructured{}
	shards := map[string]string{"v1.2": canary, "1.2.3+build": canary, "0.9.0-SNAPSHOT": stable, "0.8.9": held, "latest": held}
	for version := range shards {
		roots[version] = f.create(widgets.New(f.late, harness.UniqueName("w")), marked(version))
	}
	for version, shard := range shards {
		f.assigned(roots[version], shard)
		f.has(shard, roots[version])
	}
	f.has(stable, f.create(widgets.New(f.late, "unmarked"), ""))
	f.waitNotReady(`"latest" is not a version`)

	f.Patch(t, roots["v1.2"], fmt.Sprintf(`{"metadata":{"annotations":{%q:"nightly"}}}`, versionAnnotation))
	f.waitNotReady("1 other unit")
	f.keeps(canary, roots["v1.2"])
	if got := f.assigned(roots["v1.2"], canary).Reason; !strings.Contains(got, `"nightly" is not a version`) {
		t.Errorf("the reason is %q", got)
	}
}
