package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"shardgate.dev/shardgate/internal/admin"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/credentials"
	"shardgate.dev/shardgate/proxy/internal/restart"
)

// stopWithin is how long a stopping proxy waits for its writes. If one is still unanswered
// after that, the Lease is not released, and the controller waits for it to expire.
const stopWithin = proxylease.WriteTimeout + 2*time.Second

// run serves the admin endpoints, keeps the proxy Lease, and serves the API once the proxy has joined its shard.
func (s *server) run(ctx context.Context, address netip.AddrPort) error {
	defer s.close()

	gatherers := prometheus.Gatherers{s.metrics.Registry, admin.LibraryMetrics("rest_client_")}
	var listening atomic.Bool
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return admin.Serve(groupCtx, s.AdminListen, gatherers, func() error {
			if !listening.Load() || !s.assignments.Serving() {
				return errors.New("the proxy has not joined its shard")
			}
			return nil
		}, s.Log)
	})
	group.Go(func() error {
		err := s.registration.Run(groupCtx)
		if cause := s.restarter.Close(); cause != nil {
			s.Log.Warn("keeping the Lease, so that no unit is handed over while the operator runs", "cause", cause)
			return err
		}
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWithin)
		defer cancel()
		if err := s.registration.Leave(leaving); err != nil {
			s.Log.Warn("could not release the Lease, so handovers wait until it has expired", "cause", err)
		}
		return err
	})
	group.Go(func() error {
		select {
		case <-groupCtx.Done():
			return nil
		case <-s.registration.Joined():
		}
		debug.FreeOSMemory() // Decoding the assignments has left ten times their size in garbage.
		group.Go(func() error {
			s.fence.Breaker.Follow(groupCtx)
			return nil
		})
		group.Go(func() error {
			s.reads.HiddenReads.FindReferrers(groupCtx)
			return nil
		})
		if err := s.prepareAdmission(groupCtx); groupCtx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if s.admission != nil {
			group.Go(func() error { return s.admission.Serve(groupCtx) })
		}
		return s.serve(groupCtx, address, &listening)
	})
	return group.Wait()
}

// serve writes the operator's kubeconfig, and answers its requests until ctx ends.
func (s *server) serve(ctx context.Context, address netip.AddrPort, listening *atomic.Bool) error {
	identity, listener, err := credentials.Listen(ctx, address, s.identityFile())
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := s.restarter.Start(); err != nil {
		return fmt.Errorf("recording the operator's processes: %w", err)
	}
	if s.ServiceAccountDir != "" {
		if err := identity.WriteServiceAccount(s.ServiceAccountDir, s.Namespace); err != nil {
			return fmt.Errorf("writing the service account files: %w", err)
		}
	}
	if err := identity.WriteKubeconfig(s.Kubeconfig, listener.Addr(), s.Namespace); err != nil {
		return fmt.Errorf("writing the kubeconfig: %w", err)
	}
	listening.Store(true)
	s.Log.Info("serving the shard", "listen", listener.Addr().String(), "kubeconfig", s.Kubeconfig)

	httpServer := &http.Server{
		Handler:           s.handler(identity),
		BaseContext:       func(net.Listener) context.Context { return ctx }, // Its end closes watches and streams, but not writes.
		ConnContext:       restart.ConnContext,
		ReadHeaderTimeout: 30 * time.Second,
		ErrorLog:          slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- httpServer.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serving the shard: %w", err)
	case <-ctx.Done():
	}
	// The watches that are open now stay on file, so that the next process waits for their clients to return.
	s.views.Close()
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWithin)
	defer cancel()
	if httpServer.Shutdown(stopping) != nil {
		return httpServer.Close()
	}
	return nil
}
