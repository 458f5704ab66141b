package e2e

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

// These two tests show that the sample operator does the harm that the others expect Shardgate to prevent.

func TestWithoutProxiesTwoVersionsFight(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	databases := cluster.NewDatabases(t)
	database := databases.New(cluster.Namespace(t, "fight"), "orders")
	cluster.Create(t, database)
	databases.StartOperator(t, cluster.Kubeconfig, "1.0.0")
	cluster.WaitReconciled(t, "1.0.0", database)

	databases.StartOperator(t, cluster.Kubeconfig, "2.0.0", "--lease=second."+databases.Lease())

	harness.Eventually(t, "the StatefulSet has been rewritten 20 times", func() error {
		var set appsv1.StatefulSet
		harness.Check(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(database), &set))
		if set.Generation <= 20 {
			return fmt.Errorf("its generation is %d", set.Generation)
		}
		return nil
	})
}

func TestOperatorDeletesThePasswordOfADatabaseThatItCannotSee(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	databases := cluster.NewDatabases(t)
	database := databases.New(cluster.Namespace(t, "cleanup"), "orders")
	cluster.Create(t, database)
	databases.StartOperator(t, cluster.Kubeconfig, "1.0.0")
	cluster.WaitReconciled(t, "1.0.0", database)
	secrets := cluster.Kube.CoreV1().Secrets(database.GetNamespace())
	_, err := secrets.Get(t.Context(), "orders-password", metav1.GetOptions{})
	harness.Check(t, err)

	harness.Check(t, cluster.Client.Delete(t.Context(), database))

	harness.Eventually(t, "the password is deleted", func() error {
		if _, err := secrets.Get(t.Context(), "orders-password", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("a get gives the error %w", err)
		}
		return nil
	})
}
