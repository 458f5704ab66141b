// Package admission answers the calls to the operator's webhooks, and has each one judged by the version that owns
// the object. An operator's webhook reads through its own proxy, so in any other shard it would judge the object
// with its children hidden.
//
// The proxy serves the port that the webhook's Service targets, with the operator's own certificate. The proxy that
// gets a call finds the shard that should judge it (owner.go), and offers it to that shard's proxies (route.go).
// One of them, which may be the same proxy, passes it to its operator (operator.go). Start reading at Server.route.
package admission

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/peer"
	"shardgate.dev/shardgate/internal/placement"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// maxTimeout is the longest timeoutSeconds that a webhook can have, and the timeout of every conversion.
const maxTimeout = 30 * time.Second

// Options says which webhook server a Server stands in front of.
type Options struct {
	// Name, Listen, Advertise, Operator, CertFile and KeyFile are those of proxy.AdmissionOptions.
	Name, Listen, Advertise, Operator, CertFile, KeyFile string

	Config                 *rest.Config
	Rules, SystemNamespace string
	Assignments            *assignments.Tracker
	Resolver               *visibility.Resolver
	// ShardsByAge returns the shards from the oldest version to the newest.
	ShardsByAge func() []string
	Metrics     *metrics.Metrics
	Log         *slog.Logger
}

// Server is one proxy's part in routing admission calls.
type Server struct {
	Options
	listener   net.Listener
	identity   *peer.Identity
	endpoint   peer.Endpoint
	peers      *peers
	controller placement.Client
	operator   *http.Transport
	series     metrics.Admission
	// bodies bounds the memory that large bodies can fill. Anyone who can reach the Service can call.
	bodies *semaphore.Weighted
}

// Listen takes the webhook's port. It makes no request.
func Listen(ctx context.Context, options Options) (*Server, error) {
	kube, err := kubernetes.NewForConfig(options.Config)
	if err != nil {
		return nil, err
	}
	identity, err := peer.NewIdentity()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w: the proxy takes the webhook's port, so the operator must listen on another, which --admission-operator names", err)
	}
	leases := kube.CoordinationV1().Leases(options.SystemNamespace)
	series := options.Metrics.NewAdmission()
	for _, verdict := range verdicts { // A query for a shard's refusals then finds 0, and not nothing.
		series.Reviews.WithLabelValues(verdict)
	}
	return &Server{
		Options: options, series: series, listener: listener, identity: identity,
		endpoint:   identity.At(net.JoinHostPort(options.Advertise, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))),
		peers:      newPeers(leases, options.Rules, options.Name, options.Log),
		controller: placement.Client{Identity: identity, Leases: leases, Rules: options.Rules},
		operator:   newOperatorTransport(),
		bodies:     semaphore.NewWeighted(maxBodiesInFlight),
	}, nil
}

// Endpoint is where the other proxies reach this one.
func (s *Server) Endpoint() peer.Endpoint { return s.endpoint }

// Close gives up the port and the idle connections.
func (s *Server) Close() {
	_ = s.listener.Close() // Serve has usually closed it.
	s.identity.Close()
	s.operator.CloseIdleConnections()
}

// FindPeers lists the Leases of the other proxies.
func (s *Server) FindPeers(ctx context.Context) error {
	if err := s.peers.load(ctx); err != nil {
		return fmt.Errorf("finding the other proxies: %w. To route admission calls, the proxy must be allowed to list and watch the Leases of namespace %s", err, s.SystemNamespace)
	}
	return nil
}

// Serve answers calls until ctx ends, and then waits for those that have begun.
// The proxy must have joined its shard, and FindPeers must have returned.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler:     http.HandlerFunc(s.serveCall),
		ReadTimeout: maxTimeout,
		IdleTimeout: 2 * time.Minute, // This is longer than the API server and the peers keep idle connections.
		// Probes and scanners fail their handshakes all the time.
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	s.Log.Info("routing admission calls", "listen", s.listener.Addr().String(), "operator", s.Operator)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { s.peers.follow(ctx); return nil })
	group.Go(func() error {
		<-ctx.Done()
		stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxTimeout)
		defer cancel()
		if server.Shutdown(stopping) != nil {
			return server.Close()
		}
		return nil
	})
	group.Go(func() error {
		if err := server.Serve(tls.NewListener(s.listener, s.tlsConfig())); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("serving admission calls: %w", err)
		}
		return nil
	})
	return group.Wait()
}

// tlsConfig serves peers and the API server on one port, because NetworkPolicies already open that port.
func (s *Server) tlsConfig() *tls.Config {
	forPeers := s.identity.ServerConfig()
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if hello.ServerName == peer.ServerName {
				return forPeers, nil
			}
			return nil, nil
		},
		// The files are read for each handshake, and the API server keeps its connections. So a certificate that rotates
		// is followed, and so is one that the operator only makes after the proxy has started.
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			certificate, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
			if err != nil {
				s.Log.Warn("cannot read the webhook's certificate, so a call fails", "cause", err)
			}
			return &certificate, err
		},
	}
}

// serveCall answers the API server or a peer.
func (s *Server) serveCall(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), timeToAnswer(r))
	defer cancel()
	serve := s.serveAPIServer
	if peer.Caller(r) != "" {
		serve = s.servePeer
	}
	if err := serve(ctx, w, r); err != nil {
		writeFailure(w, err)
	}
}

// timeToAnswer is the API server's timeout, less a margin in which to tell it why a call has failed.
func timeToAnswer(r *http.Request) time.Duration {
	timeout, err := time.ParseDuration(r.URL.Query().Get("timeout"))
	if err != nil {
		timeout = maxTimeout
	}
	return min(timeout, maxTimeout) * 19 / 20
}

func (s *Server) serveAPIServer(ctx context.Context, w http.ResponseWriter, r *http.Request) (err error) {
	defer func() {
		if failed, isFailure := errors.AsType[*failure](err); isFailure {
			s.series.Failures.WithLabelValues(failed.owner, failed.reason).Inc()
			s.Log.Log(ctx, failed.logLevel(), "an admission call has failed", "path", r.URL.Path, "cause", err)
		}
	}()
	call, release, err := s.readCall(w, r)
	defer release()
	if err != nil {
		return err
	}
	answer, err := s.route(ctx, call)
	if err == nil {
		answer.write(w)
	}
	return err
}
