package conformance_test

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

// An operator that takes DELETED at its word cleans up by name, and so reaches objects that have no link to the root.
func TestCleaningUpAfterAMoveDeletesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	moved, deleted := f.root(t, "orders", f.stable), f.root(t, "orders-2", f.stable)
	elsewhere := f.Namespace(t, "backups")
	secret := func(name, root string) (*corev1.Secret, request) {
		object := f.password(name, root)
		object.Namespace = elsewhere
		f.Create(t, object)
		return object, remove("/api/v1/namespaces/" + elsewhere + "/secrets/" + name)
	}
	labelled, removeLabelled := secret("credentials", "orders")
	named, removeNamed := secret(f.namespace+".orders-backup", "")
	f.move(t, moved, harness.Canary)

	for _, r := range []request{removeLabelled, removeNamed} {
		checkMentions(t, f.stable.refuses(t, r, http.StatusNotFound), f.namespace+"/orders.", "still exists")
	}
	f.stable.expect(t, remove("/api/v1/namespaces/"+elsewhere+"/secrets"), http.StatusOK)
	f.checkUnchanged(t, labelled, named)

	// Clean-up after a real deletion goes on, and so do deletes that have nothing to do with the move.
	harness.Check(t, f.Client.Delete(t.Context(), deleted))
	for name, root := range map[string]string{"other-credentials": "orders-2", "orders-2-backup": "", "preorders": "", "orphan": "never"} {
		_, r := secret(name, root)
		f.stable.expect(t, r, http.StatusOK)
	}

	f.stable.Stop(t)
	f.stable.Start(t)
	f.stable.WaitReady(t)
	f.stable.waitOpen(t, labelled)
	f.stable.refuses(t, removeLabelled, http.StatusNotFound)
	harness.Check(t, f.Client.Delete(t.Context(), moved))
	harness.Eventually(t, "the orphan can be deleted once its namesake is gone", func() error {
		return f.stable.answers(t.Context(), removeLabelled, http.StatusOK)
	})
}
