package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"shardgate.dev/shardgate/internal/admin"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/credentials"
)

// A write that is still unanswered after this long is left to the controller to wait out.
const stopWithin = proxylease.WriteTimeout + 2*time.Second

func (p *parts) run(ctx context.Context, address netip.AddrPort) error {
	defer p.resolver.Close()
	defer p.assignments.Close()
	defer p.views.Close()

	var listening atomic.Bool
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return admin.Serve(groupCtx, p.AdminListen, p.metrics.Registry, func() error {
			if !listening.Load() || !p.assignments.Serving() {
				return errors.New("the proxy has not joined its shard")
			}
			return nil
		}, p.Log)
	})
	group.Go(func() error {
		err := p.member.Run(groupCtx)
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWithin)
		defer cancel()
		if err := p.member.Leave(leaving); err != nil {
			p.Log.Warn("could not release the Lease, so handovers wait until it has expired", "cause", err)
		}
		return err
	})
	group.Go(func() error {
		select {
		case <-groupCtx.Done():
			return nil
		case <-p.member.Joined():
			return p.serve(groupCtx, address, &listening)
		}
	})
	return group.Wait()
}

func (p *parts) serve(ctx context.Context, address netip.AddrPort, listening *atomic.Bool) error {
	identity, listener, err := credentials.Listen(ctx, address, p.Kubeconfig+".identity")
	if err != nil {
		return err
	}
	defer listener.Close()
	if p.ServiceAccountDir != "" {
		if err := identity.WriteServiceAccount(p.ServiceAccountDir, p.Namespace); err != nil {
			return fmt.Errorf("writing the service account files: %w", err)
		}
	}
	if err := identity.WriteKubeconfig(p.Kubeconfig, listener.Addr(), p.Namespace); err != nil {
		return fmt.Errorf("writing the kubeconfig: %w", err)
	}
	listening.Store(true)
	p.Log.Info("serving the shard", "listen", listener.Addr().String(), "kubeconfig", p.Kubeconfig)

	server := &http.Server{
		Handler:           p.handler(identity),
		BaseContext:       func(net.Listener) context.Context { return ctx }, // ends watches and streams, but not writes
		ReadHeaderTimeout: 30 * time.Second,
		ErrorLog:          slog.NewLogLogger(p.Log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serving the shard: %w", err)
	case <-ctx.Done():
	}
	p.views.Close() // the watches that end now are the ones that the next process must wait for
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWithin)
	defer cancel()
	if server.Shutdown(stopping) != nil {
		return server.Close()
	}
	return nil
}
