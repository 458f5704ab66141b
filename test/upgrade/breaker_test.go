package upgrade

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/test/harness"
)

// plantBreaker stores a shard's breaker, as its first counted delete would.
func (o *operator) plantBreaker(shard string) (expectGone func()) {
	o.t.Helper()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace}}
	harness.Check(o.t, breaker.State{}.Write(lease, o.name, shard))
	o.Create(o.t, lease)
	return func() {
		o.t.Helper()
		if err := o.Client.Get(o.t.Context(), client.ObjectKeyFromObject(lease), lease); !apierrors.IsNotFound(err) {
			o.t.Errorf("the breaker of shard %s has outlived it: %v", shard, err)
		}
	}
}
