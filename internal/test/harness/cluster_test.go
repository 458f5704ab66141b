package harness_test

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

func TestClusterEnforcesRBACAuditsAndSurvivesARestart(t *testing.T) {
	cluster := harness.NewCluster(t, controlplane.Options{
		Users:       map[string][]string{"visitor": nil},
		AuditPolicy: `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata", "users": ["visitor"]}]}`,
	})
	namespace := cluster.Namespace(t, "tenant")
	root := cluster.NewKind(t, "Widget").New(namespace, "first")
	cluster.Create(t, root, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "first"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "example.com/main"}}},
	})
	reader := harness.NewClients(t, cluster.ServiceAccount(t, namespace, "reader",
		rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}}))

	harness.Check(t, cluster.RestartAPIServer(t.Context()))

	harness.Check(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(root), root))
	_, err := reader.Kube.CoreV1().Pods(namespace).Get(t.Context(), "first", metav1.GetOptions{})
	harness.Check(t, err)
	visitor := harness.NewClients(t, cluster.User("visitor"))
	if _, err := visitor.Kube.CoreV1().Pods(namespace).Get(t.Context(), "first", metav1.GetOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a user without a role got %v, want Forbidden", err)
	}
	audit, err := os.ReadFile(cluster.AuditLog)
	harness.Check(t, err)
	if !strings.Contains(string(audit), namespace+"/pods/first") {
		t.Errorf("the audit log lacks the visitor's request:\n%s", audit)
	}
}
