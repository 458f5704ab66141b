package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/test/harness"
)

func (f *fleet) password(t *testing.T, database *unstructured.Unstructured) (*corev1.Secret, error) {
	return f.Kube.CoreV1().Secrets(database.GetNamespace()).Get(t.Context(), database.GetName()+"-password", metav1.GetOptions{})
}

// restoreDatabase creates a Database with a password, before any operator runs. A slow operator
// that made the password itself could replace it with no help from a move.
func (f *fleet) restoreDatabase(t *testing.T, namespace, name string) *unstructured.Unstructured {
	t.Helper()
	database := f.databases.New(namespace, name)
	f.Create(t, database, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name + "-password", Labels: map[string]string{f.databases.ChildLabel(): name}},
		StringData: map[string]string{"password": "irreplaceable"},
	})
	f.WaitShard(t, f.rules, database, stable)
	return database
}

// guardPassword returns a check that a Database's password has not been touched since this call.
func (f *fleet) guardPassword(t *testing.T, database *unstructured.Unstructured) func(after string) {
	t.Helper()
	original, err := f.password(t, database)
	harness.Check(t, err)
	return func(after string) {
		t.Helper()
		if current, err := f.password(t, database); err != nil {
			t.Fatalf("after %s: %v", after, err)
		} else if current.ResourceVersion != original.ResourceVersion {
			t.Fatalf("after %s, the Secret %s/%s was rewritten", after, current.Namespace, current.Name)
		}
	}
}

func TestPasswordSurvivesMovesAndGoesWithItsDatabase(t *testing.T) {
	t.Parallel()
	f := startFleet(t)
	database := f.newDatabase(t, "password")
	f.WaitReconciled(t, versions[stable], database)
	expectIntact := f.guardPassword(t, database)

	for _, shard := range []string{canary, stable, canary, stable, canary} {
		f.move(t, database, shard)
		expectIntact("a move to " + shard)
	}

	harness.Check(t, f.Client.Delete(t.Context(), database))
	harness.Eventually(t, "the last shard has cleaned up", func() error {
		if _, err := f.password(t, database); !apierrors.IsNotFound(err) {
			return fmt.Errorf("a get of the password gives the error %w", err)
		}
		return nil
	})
	f.expectWriters(t, database.GetNamespace(), stable, canary, stable, canary, stable, canary)
}

func TestPasswordSurvivesRestarts(t *testing.T) {
	t.Parallel()
	restarts := map[string]func(t *testing.T, f *fleet, shard string){
		"operator": func(t *testing.T, f *fleet, shard string) {
			if code := f.operators[shard].Stop(t); code != 0 {
				t.Fatalf("the operator exited with code %d", code)
			}
			f.operators[shard].Start(t)
		},
		"stopped proxy": func(t *testing.T, f *fleet, shard string) {
			if code := f.proxies[shard].Stop(t); code != 0 {
				t.Fatalf("the proxy exited with code %d", code)
			}
			f.proxies[shard].Start(t)
		},
		"killed proxy": func(t *testing.T, f *fleet, shard string) {
			f.proxies[shard].Kill()
			f.proxies[shard].Start(t)
		},
	}
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, harness.NamespacesTo(canary, "canary-*"))
			databases := map[string]*unstructured.Unstructured{stable: f.newDatabase(t, stable), canary: f.newDatabase(t, canary)}
			var checks []func(string)
			for shard, database := range databases {
				f.WaitReconciled(t, versions[shard], database)
				checks = append(checks, f.guardPassword(t, database))
			}

			for _, shard := range shards {
				restart(t, f, shard)
			}
			for shard, database := range databases {
				f.exercise(t, database, shard)
			}
			for _, expectIntact := range checks {
				expectIntact("the restart")
			}

			f.Route(t, f.rules, harness.NamespacesTo(canary, "stable-*"))
			f.expectManaged(t, databases[stable], canary, 2)
			f.expectManaged(t, databases[canary], stable, 2)
			for _, expectIntact := range checks {
				expectIntact("a swap that followed the restart")
			}
		})
	}
}
