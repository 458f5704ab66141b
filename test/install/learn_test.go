package install_test

import (
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// queueOperator is an operator of Brokers and their Queues, which reads Policies and makes a Ring for each Broker.
const queueOperator = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: queues, namespace: NAMESPACE}
spec:
  selector: {matchLabels: {app: queues}}
  template:
    metadata: {labels: {app: queues}}
    spec: {serviceAccountName: queues, containers: [{name: manager, image: "queues:1.0.0"}]}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: queue-leader, namespace: NAMESPACE}
spec: {holderIdentity: queues-7d9c6b5f4-x2k8p_5b1f}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: neighbour-leader, namespace: NAMESPACE}
spec: {holderIdentity: queues-exporter-7d9c6b5f4-x2k8p_5b1f}
`

// queueFleet has one name for objects of several kinds, as quick starts do. The label tier is copied from a spec, so it would not
// hold for the next Broker. An ownerReference gets the UID of the last object of its kind.
const queueFleet = `
- {apiVersion: GROUP/v1, kind: Policy, metadata: {name: strict}}
- {apiVersion: GROUP/v1, kind: Broker, metadata: {name: main}, spec: {policyRef: {name: strict}, tier: gold}, status: {phase: Running, observedGeneration: 1}}
- {apiVersion: GROUP/v1, kind: Queue, metadata: {name: main}, spec: {broker: {name: main}}, status: {conditions: [{type: Ready, status: "True"}]}}
- {apiVersion: GROUP/v1, kind: Ring, metadata: {name: ring, ownerReferences: [{apiVersion: GROUP/v1, kind: Broker, name: main}]}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: members, ownerReferences: [{apiVersion: GROUP/v1, kind: Ring, name: ring}]}}
- {apiVersion: v1, kind: Secret, metadata: {name: password, labels: {GROUP/broker: main}}, stringData: {password: confidential}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {instance-of: main, tier: gold, vendor: NAMESPACE}, ownerReferences: [{apiVersion: GROUP/v1, kind: Broker, name: main}]}}
- {apiVersion: v1, kind: Secret, metadata: {name: certificate, labels: {instance-of: main, tier: gold, vendor: NAMESPACE}}}
- {apiVersion: v1, kind: Secret, metadata: {name: users-own, labels: {instance-of: main}}}
`

const learnedQueues = `
roots:
- group: GROUP
  kind: Broker
  childLabels: [{name: GROUP/broker}, {name: instance-of, when: {vendor: NAMESPACE}}]
  healthy: self.status.phase == "Running" && self.status.observedGeneration == self.metadata.generation
- {group: GROUP, kind: Queue, references: [{path: spec.broker, kind: Broker}]}
owners: [{group: GROUP, kind: Ring}]
leases: [queue-leader]
`

func TestLearnDescribesAnOperatorThatItHasNeverMet(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	cluster.Controller(t)
	group, namespace := harness.UniqueGroup(), cluster.Namespace(t, "queues")
	fill := strings.NewReplacer("GROUP", group, "NAMESPACE", namespace).Replace
	run := func(code int, want string, args ...string) harness.Result {
		t.Helper()
		got := cluster.Shardgate(t, append(args, "-n", namespace)...)
		if all := got.Stdout + got.Stderr; got.ExitCode != code || !strings.Contains(all, want) || strings.Contains(all, "confidential") {
			t.Fatalf("%s: want exit code %d and %q, got %d:\n%s", args, code, want, got.ExitCode, all)
		}
		return got
	}

	run(1, "check -n", "learn", "deploy/queues")
	objects, err := manifest.ReadObjects("-", strings.NewReader(fill(queueOperator)))
	harness.Check(t, err)
	for _, object := range objects {
		cluster.Create(t, object)
	}
	account := cluster.ServiceAccount(t, namespace, "queues",
		rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{"brokers", "queues", "policies", "rings"}, Verbs: []string{"list", "watch", "create"}},
		rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{"brokers/status", "queues/status", "policies/status"}, Verbs: []string{"update"}},
		rbacv1.PolicyRule{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, Verbs: []string{"get"}})
	run(1, "reconciles no custom resource", "learn", "deploy/queues")
	run(1, "you must be allowed to list the cluster's ClusterRoles", "learn", "deploy/queues", "--kubeconfig", harness.Kubeconfig(t, account, ""))
	for kind, plural := range map[string]string{"Broker": "brokers", "Queue": "queues", "Policy": "policies", "Ring": "rings"} {
		crd := harness.Kind{Group: group, Kind: kind}.CRD()
		crd.Name, crd.Spec.Names = plural+"."+group, apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural}
		crd.Spec.Versions[0].Name = "v1"
		cluster.InstallCRD(t, crd)
	}
	if got := run(1, "nothing to learn from", "learn", "deploy/queues"); got.Stdout != "" {
		t.Errorf("with no objects it has printed:\n%s", got.Stdout)
	}
	createQueueFleet(t, cluster, namespace, fill(queueFleet))

	printed := run(0, "DOUBT: Policy is left shared, because it has no children, and Broker refers to it", "learn", "deploy/queues").Stdout
	var learned rules.ShardRules
	var want rules.Operator
	harness.Check(t, yaml.UnmarshalStrict([]byte(printed), &learned))
	harness.Check(t, yaml.UnmarshalStrict([]byte(fill(learnedQueues)), &want))
	if !equality.Semantic.DeepEqual(learned.Spec.Operator, want) || !strings.Contains(printed, "such as Secret "+namespace+"/password") {
		t.Fatalf("it has learned\n%s\nwant\n%s", printed, fill(learnedQueues))
	}
	run(0, group+"/broker", "adopt", "deploy/queues", "--print")

	learned.Name = namespace
	cluster.CreateRules(t, &learned)
	cluster.WaitPlaced(t, learned.Name)
	doctor := func() string { return cluster.Shardgate(t, "doctor", learned.Name).Stdout }
	if report := doctor(); !strings.Contains(report, "no object that seems to be a unit's counts as shared") {
		t.Errorf("doctor finds fault with what was learned:\n%s", report)
	}
	cluster.EditRules(t, learned.Name, func(spec *rules.ShardRulesSpec) {
		spec.Owners, spec.Roots[0].ChildLabels, spec.Roots[1].References = nil, nil, nil
	})
	cluster.WaitPlaced(t, learned.Name)
	report := doctor()
	for _, want := range []string{"Secret NAMESPACE/password", `add {"name":"GROUP/broker"} to the childLabels of Broker`, "ConfigMap NAMESPACE/members", "spec.owners", "in spec.broker, and they are in different units"} {
		if !strings.Contains(report, fill(want)) || strings.Contains(report, "users-own") {
			t.Errorf("doctor does not say %q, or names the user's Secret:\n%s", fill(want), report)
		}
	}
}

func createQueueFleet(t *testing.T, cluster *harness.Cluster, namespace, fleet string) {
	t.Helper()
	var objects []*unstructured.Unstructured
	harness.Check(t, yaml.Unmarshal([]byte(fleet), &objects))
	last := map[string]*unstructured.Unstructured{}
	for _, object := range objects {
		writer := client.FieldOwner("queue-operator")
		if object.GetName() == "users-own" {
			writer = "helm"
		}
		if owners := object.GetOwnerReferences(); len(owners) > 0 {
			object.SetOwnerReferences(harness.OwnedBy(last[owners[0].Kind]))
		}
		object.SetNamespace(namespace)
		status := object.Object["status"]
		harness.Check(t, cluster.Client.Create(t.Context(), object, writer))
		if last[object.GetKind()] = object; status != nil {
			object.Object["status"] = status
			harness.Check(t, cluster.Client.Status().Update(t.Context(), object, writer))
		}
	}
}
