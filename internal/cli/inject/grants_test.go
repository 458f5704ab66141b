package inject

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// granted lists the added rules that mention a resource, as "role namespace verbs names".
func granted(text, resource string) []string {
	var lines []string
	for _, role := range must(decodeAll[rbacv1.Role](objects(text, "Role", "ClusterRole"))) {
		for _, rule := range role.Rules {
			if strings.HasPrefix(role.Name, "shardgate:") && slices.Contains(rule.Resources, resource) {
				lines = append(lines, fmt.Sprintf("%s %q %v %v", role.Name, role.Namespace, rule.Verbs, rule.ResourceNames))
			}
		}
	}
	return lines
}

func TestGrants(t *testing.T) {
	const (
		role           = "shardgate:ops:operator "
		clusterBinding = "kind: ClusterRoleBinding\nmetadata: {name: operator}"
	)
	namespaced := fixture(t, clusterBinding, "kind: RoleBinding\nmetadata: {name: operator, namespace: tenant}")
	onlyNodes := fixture(t, "[example.com], resources: [brokers, brokers/status]", `[""], resources: [nodes]`, "[secrets]", "[namespaces]")
	olderLocks := fixture(t, "- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}",
		`- {apiGroups: [""], resources: [configmaps, endpoints], resourceNames: [lock], verbs: [update]}`+"\n"+
			`- {apiGroups: [""], resources: [configmaps], resourceNames: [lock, settings], verbs: [get]}`)
	_, onlyWorkload, _ := strings.Cut(fixture(t), "kind: Deployment")
	for name, test := range map[string]struct {
		input, resource string
		want            []string
	}{
		"leases": {fixture(t), "leases", []string{
			role + `"kube-system" [get update] [leader-canary]`,
			role + `"shardgate-system" [create delete get update] []`,
		}},
		"a lock in a ConfigMap, but no ConfigMap that is only read": {olderLocks, "configmaps", []string{
			role + `"kube-system" [update] [lock-canary]`,
			role + `"kube-system" [get] [lock-canary]`,
		}},
		"a lock in Endpoints":         {olderLocks, "endpoints", []string{role + `"kube-system" [update] [lock-canary]`}},
		"assignments":                 {namespaced, "shardassignments", []string{role + `"" [get list watch] []`}},
		"roots":                       {fixture(t), "brokers", []string{role + `"" [get] []`}},
		"no subresources":             {fixture(t), "brokers/status", nil},
		"no secrets":                  {fixture(t), "secrets", nil},
		"owners, cluster-wide":        {fixture(t), "replicasets", []string{role + `"" [get list watch] []`}},
		"owners, in one namespace":    {namespaced, "replicasets", []string{role + `"tenant" [get list watch] []`}},
		"nodes do not widen":          {onlyNodes, "replicasets", []string{role + `"ops" [get list watch] []`}},
		"a role that is not there":    {fixture(t, "kind: ClusterRole, name: operator", "kind: ClusterRole, name: cluster-admin"), "pods", []string{role + `"" [get list watch] []`}},
		"no RBAC in the input":        {"apiVersion: apps/v1\nkind: Deployment" + onlyWorkload, "pods", []string{role + `"" [get list watch] []`}},
		"another account's lease":     {fixture(t, "serviceAccountName: operator", "serviceAccountName: other"), "leases", []string{role + `"shardgate-system" [create delete get update] []`}},
		"namespace only in a subject": {fixture(t, "metadata: {name: operator, namespace: ops}", "metadata: {name: operator}"), "brokers", []string{role + `"" [get] []`}},
	} {
		if diff := cmp.Diff(test.want, granted(add(t, test.input, defaults()), test.resource)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestChainedOperatorsCanGetEachOthersRoots(t *testing.T) {
	second := fixture(t, "name: operator", "name: second", "Name: operator", "Name: second", "brokers", "queues")
	options := defaults()
	options.Workloads = []string{"operator", "second"}
	options.AlsoRead = []schema.GroupResource{{Group: "example.org", Resource: "topics"}}
	output := add(t, fixture(t)+"---\n"+second, options)
	for resource, verbs := range map[string]string{"brokers": "[get]", "queues": "[get]", "topics": "[get list watch]"} {
		want := []string{`shardgate:ops:operator "" ` + verbs + " []", `shardgate:ops:second "" ` + verbs + " []"}
		if diff := cmp.Diff(want, granted(output, resource)); diff != "" {
			t.Errorf("%s:\n%s", resource, diff)
		}
	}
	options.Workloads = nil
	if diff := cmp.Diff(output, add(t, output, options)); diff != "" {
		t.Errorf("without --workload, a second run changed the output:\n%s", diff)
	}
}
