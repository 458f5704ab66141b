package harness

import (
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// Databases is the kind of the sample operator in test/operator. For a Database NAME, that operator
// writes the StatefulSet NAME, the Secret NAME-password and the status.
type Databases struct{ Kind }

// NewDatabases installs the kind in a group of its own.
func (c *Cluster) NewDatabases(t T) Databases {
	t.Helper()
	return Databases{c.NewKind(t, "Database")}
}

// Lease is the name of the operator's leader lease, in the namespace "default".
func (d Databases) Lease() string { return "leader." + d.Group }

// Rules is NewRules for the operator.
func (d Databases) Rules() *rules.ShardRules {
	shardRules := NewRules(d.Root())
	shardRules.Spec.Leases = []string{d.Lease()}
	return shardRules
}

// Permissions are what the operator needs, apart from its lease.
func (d Databases) Permissions() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		{APIGroups: []string{d.Group}, Resources: []string{"databases"}, Verbs: []string{"list", "watch", "patch"}},
		{APIGroups: []string{d.Group}, Resources: []string{"databases/status"}, Verbs: []string{"update"}},
		{APIGroups: []string{"apps"}, Resources: []string{"statefulsets"}, Verbs: []string{"list", "watch", "create", "update"}},
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"list", "watch", "create", "update", "delete"}},
		{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
	}
}

// StartOperator starts a version of the operator with a kubeconfig, a proxy's or the cluster's, and
// waits until it leads and has synced. For the flags, see test/operator.
func (d Databases) StartOperator(t T, kubeconfig, version string, flags ...string) *Program {
	t.Helper()
	operator := d.LaunchOperator(t, kubeconfig, version, flags...)
	WaitReconciling(t, operator)
	return operator
}

// LaunchOperator is StartOperator without the wait. The lease lasts long enough to outlive a slow
// restart of the proxy. A test that kills the operator shortens it with --lease-duration.
func (d Databases) LaunchOperator(t T, kubeconfig, version string, flags ...string) *Program {
	t.Helper()
	args := append([]string{"--group=" + d.Group, "--version=" + version, "--lease=" + d.Lease(), "--lease-duration=90s"}, flags...)
	return StartProgram(t, "operator-"+version, Build(t, "test/operator"), args, kubeEnv(kubeconfig)...)
}

// WaitReconciling waits until the latest run of an operator leads and has synced.
func WaitReconciling(t T, operator *Program) {
	t.Helper()
	operator.WaitLog(t, "Starting workers")
}

// DatabaseStatus is what the operator reports.
type DatabaseStatus struct {
	OperatorVersion string             `json:"operatorVersion"`
	Settings        string             `json:"settings"`
	Conditions      []metav1.Condition `json:"conditions"`
}

// StatusOf reads a Database's status.
func StatusOf(t T, database *unstructured.Unstructured) DatabaseStatus {
	t.Helper()
	var typed struct {
		Status DatabaseStatus `json:"status"`
	}
	Check(t, runtime.DefaultUnstructuredConverter.FromUnstructured(database.Object, &typed))
	return typed.Status
}

// WaitReconciled waits until a version of the operator has written all of each Database at its
// current generation. It refreshes the objects.
func (c Clients) WaitReconciled(t T, version string, databases ...*unstructured.Unstructured) {
	t.Helper()
	for _, database := range databases {
		key := client.ObjectKeyFromObject(database)
		Eventually(t, fmt.Sprintf("version %s has reconciled %s", version, key), func() error {
			if err := c.Client.Get(t.Context(), key, database); err != nil {
				return err
			}
			status := StatusOf(t, database)
			if status.OperatorVersion != version || status.Conditions[0].ObservedGeneration != database.GetGeneration() {
				return fmt.Errorf("at generation %d the status is %+v", database.GetGeneration(), status)
			}
			return nil
		})
	}
}
