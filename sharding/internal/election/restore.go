package election

import (
	"context"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	leases "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"shardgate.dev/shardgate/internal/resourceversion"
)

// NoticeRestore returns a client for the leader's Lease that calls restored when that Lease goes back in time.
// Every replica reads or writes it about once a second, so those that stand by notice a restore of etcd too.
func NoticeRestore(client leases.LeaseInterface, restored func(error)) leases.LeasesGetter {
	return &restoreNoticer{LeaseInterface: client, restored: restored}
}

type restoreNoticer struct {
	leases.LeaseInterface
	restored func(error)

	mu      sync.Mutex // guards highest, and keeps requests from overtaking each other
	highest resourceversion.Highest
}

func (n *restoreNoticer) Leases(string) leases.LeaseInterface { return n }

func (n *restoreNoticer) Get(ctx context.Context, name string, options metav1.GetOptions) (*coordinationv1.Lease, error) {
	return n.check(func() (*coordinationv1.Lease, error) { return n.LeaseInterface.Get(ctx, name, options) })
}

func (n *restoreNoticer) Create(ctx context.Context, lease *coordinationv1.Lease, options metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return n.check(func() (*coordinationv1.Lease, error) { return n.LeaseInterface.Create(ctx, lease, options) })
}

func (n *restoreNoticer) Update(ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return n.check(func() (*coordinationv1.Lease, error) { return n.LeaseInterface.Update(ctx, lease, options) })
}

// check passes the answer on in any case, so that the leader can still release the Lease.
func (n *restoreNoticer) check(request func() (*coordinationv1.Lease, error)) (*coordinationv1.Lease, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	lease, err := request()
	if err == nil {
		if err := n.highest.Check(lease.ResourceVersion); err != nil {
			n.restored(err)
		}
	}
	return lease, err
}
