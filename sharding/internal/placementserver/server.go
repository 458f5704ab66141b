// Package placementserver tells proxies which shard a root will get, before it is created, so that its admission
// is judged by the version that will manage it. Package placement has the protocol. Only the leader serves it,
// because only the leader has the inventories.
package placementserver

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/peer"
	"shardgate.dev/shardgate/internal/placement"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const (
	// maxRoot is the API server's own limit on an object.
	maxRoot = 3 << 20
	// publishEvery is how soon the Lease is put back if someone deletes it, or a deposed leader overwrites it.
	publishEvery = 10 * time.Second
)

// Options are what the server needs.
type Options struct {
	// Listen is the address to serve on. It is also the one that is published, so proxies must be able to reach it.
	Listen          string
	SystemNamespace string
	Cluster         *cluster.Cluster
	Inventories     *inventory.Registry
	// Override returns how the rollouts of a ShardRules place units now. It may return nil.
	Override func(shardRules string) units.Override
	Log      *slog.Logger
}

type server struct {
	Options
	// decoding bounds the bytes of the roots that are being judged. Proxies pass on whatever their callers send.
	decoding *semaphore.Weighted
}

// SetUp takes the port, and has the manager serve it while this replica leads.
func SetUp(ctx context.Context, mgr manager.Manager, options Options) error {
	identity, err := peer.NewIdentity()
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.Listen)
	if err != nil {
		return fmt.Errorf("%w: choose another --placement-listen", err)
	}
	if listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		return errors.Join(fmt.Errorf("--placement-listen %s names no host: proxies dial this address, so give the Pod's IP", options.Listen), listener.Close())
	}
	s, routes := server{options, semaphore.NewWeighted(maxRoot)}, http.NewServeMux()
	routes.HandleFunc(placement.Route, s.answer)
	return errors.Join(
		mgr.Add(&manager.Server{
			Name:                "placement",
			Server:              &http.Server{Handler: routes, ReadTimeout: cluster.RequestTimeout, ErrorLog: slog.NewLogLogger(options.Log.Handler(), slog.LevelDebug)},
			Listener:            tls.NewListener(listener, identity.ServerConfig()),
			OnlyServeWhenLeader: true,
			ShutdownTimeout:     new(time.Second),
		}),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			s.keepPublished(ctx, identity.At(listener.Addr().String()))
			return nil
		})),
	)
}

func (s server) keepPublished(ctx context.Context, endpoint peer.Endpoint) {
	for {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: s.SystemNamespace, Name: placement.LeaseName}}
		attempt, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
		_, err := controllerutil.CreateOrUpdate(attempt, s.Cluster.WithWatch, lease, func() error { return placement.Publish(lease, endpoint) })
		cancel()
		next := publishEvery
		if err != nil && ctx.Err() == nil {
			s.Log.Warn("cannot tell the proxies where to ask about new roots", "error", err)
			next = time.Second
		}
		if !pause.For(ctx, next) {
			return
		}
	}
}

func (s server) answer(w http.ResponseWriter, r *http.Request) {
	inv := s.Inventories.Get(r.PathValue("rules"))
	if inv == nil || !isProxyOf(inv, peer.Caller(r)) {
		http.Error(w, "it knows no proxy Lease of the caller", http.StatusForbidden)
		return
	}
	if r.ContentLength < 0 || r.ContentLength > maxRoot || s.decoding.Acquire(r.Context(), r.ContentLength) != nil {
		http.Error(w, "the root is too large", http.StatusRequestEntityTooLarge)
		return
	}
	defer s.decoding.Release(r.ContentLength)
	root := &unstructured.Unstructured{}
	// The decoder's error is left out, because it can quote the object.
	if body, err := io.ReadAll(r.Body); err != nil || root.UnmarshalJSON(body) != nil {
		http.Error(w, "the root is not an object", http.StatusBadRequest)
		return
	}
	answer, err := s.predict(r.Context(), inv, root)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_ = json.NewEncoder(w).Encode(answer) // A caller that has hung up needs no answer.
}

func isProxyOf(inv *inventory.Inventory, fingerprint string) bool {
	for _, proxy := range inv.Proxies.State().All {
		if admission := proxy.Report.Admission; admission != nil && admission.Fingerprint == fingerprint {
			return true
		}
	}
	return false
}

// predict judges a root as the assignment reconciler will once it exists, and stores nothing.
func (s server) predict(ctx context.Context, inv *inventory.Inventory, object *unstructured.Unstructured) (placement.Answer, error) {
	// The API server sets these two only after mutating admission.
	object.SetUID(uuid.NewUUID())
	object.SetCreationTimestamp(metav1.Now())
	batch, err := inv.ReadUnstored(object)
	if err != nil {
		return placement.Answer{}, err
	}
	s.Cluster.Tracer(batch.Reader.Links).Answer(ctx, batch.Policy, batch.Members)

	root := batch.Members[0].Root
	members := inv.Roots.UnitWith(root)
	unit, _ := inv.Judge(members, inv.Units.Rules(), s.Override(inv.Name))
	// A new lead can take the rest of its unit to another shard. Any other root goes where its unit is.
	i := slices.IndexFunc(members, units.Member.Assigned)
	if i < 0 || members[0].Root == root && members[i].Assignment.Spec.Shard != unit.Target.Shard {
		return placement.Answer{Shard: unit.Target.Shard}, nil
	}
	return placement.Answer{Joins: &members[i].Ref}, nil
}
