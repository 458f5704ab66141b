package sidecar_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

func TestAProxyThatRestartsHasTheOperatorsGroup(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for fields, want := range map[string]*int64{
		operator: new(sidecar.DefaultUser),
		operator + ", securityContext: {runAsUser: 7}":                                  new(int64(7)),
		operator + ", securityContext: {runAsGroup: 8}, shareProcessNamespace: false":   nil, // Both inherit it.
		"containers: [{name: manager, securityContext: {runAsUser: 7, runAsGroup: 9}}]": new(int64(9)),
	} {
		var original, object map[string]any
		check(utilyaml.Unmarshal([]byte("spec: {"+fields+"}"), &original))
		check(utilyaml.Unmarshal([]byte("spec: {"+fields+"}"), &object))
		changes, err := sidecar.Add(object, sidecar.Proxy{Rules: "queues", Restarts: true}, rules.OperatorPods{}, "")
		check(err)
		pod, err := sidecar.Decode(object)
		check(err)
		groups := []*int64{pod.Spec.InitContainers[0].SecurityContext.RunAsGroup, pod.Spec.Containers[0].SecurityContext.RunAsGroup}
		if diff := cmp.Diff([]*int64{want, want}, groups); diff != "" || !*pod.Spec.ShareProcessNamespace {
			t.Errorf("%s: processes are not shared, or the groups differ:\n%s", fields, diff)
		}
		check(sidecar.Remove(object, changes))
		if diff := cmp.Diff(original, object); diff != "" {
			t.Errorf("%s: removing did not restore the Pod:\n%s", fields, diff)
		}
	}
}
