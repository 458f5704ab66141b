// Package proxy serves the Kubernetes API to one shard. It shows that shard's units, the shared objects
// and the orphans, and refuses writes to everything else.
//
// Start with routes.go, which sends each kind of request to its handler, and server.go, which builds the handlers.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

// Options says what a proxy serves, and where.
type Options struct {
	// Config reaches the API server with the proxy's own credentials. Required.
	Config *rest.Config
	// Rules names the ShardRules, and Shard one of its shards. Both are required.
	Rules, Shard string
	// Kubeconfig is the file to write for the operator. The proxy keeps its state beside it. Required.
	Kubeconfig string
	// ServiceAccountDir, if set, also gets the files of a service account mount that lead to the proxy.
	ServiceAccountDir string
	// Namespace is the operator's own, which the kubeconfig keeps. Default: default.
	Namespace string
	// FrozenConfigMaps, if set, is a file from `shardgate upgrade begin`. Reads show its ConfigMaps in place of the live ones.
	FrozenConfigMaps string
	// RestartOperator lets the proxy end every process that reads or writes objects through it, which `handover: Restart`
	// needs. It does so when a unit leaves the shard, and when the proxy stops or restarts. Something else must start
	// the operator again. It needs Linux, and clients that run as the proxy's user and in its process namespace.
	RestartOperator bool
	// StopTimeout is how long such a process has between SIGTERM and SIGKILL. Default: DefaultStopTimeout.
	StopTimeout time.Duration
	// Pod, if set, is the Pod of the proxy and its operator, as NAMESPACE/NAME. Its end proves that of the operator.
	Pod string
	// Listen is a loopback address. Default: 127.0.0.1:6444.
	Listen string
	// AdminListen, if set, is the address of /metrics, /healthz and /readyz.
	AdminListen string
	// Admission, if set, makes the proxy route the calls to the operator's webhooks.
	Admission AdmissionOptions
	// SystemNamespace holds the proxy's Lease. Default: shardgate-system.
	SystemNamespace string
	// Log defaults to slog's default logger.
	Log *slog.Logger
}

// Run serves until ctx ends. Then it waits for the writes in flight, and releases its shard's units.
func Run(ctx context.Context, options Options) error {
	if options.Config == nil || options.Rules == "" || options.Shard == "" || options.Kubeconfig == "" {
		return errors.New("a proxy needs a connection, the names of its rules and its shard, and a kubeconfig to write")
	}
	options.Namespace = cmp.Or(options.Namespace, "default")
	options.SystemNamespace = cmp.Or(options.SystemNamespace, "shardgate-system")
	options.Log = cmp.Or(options.Log, slog.Default()).With("rules", options.Rules, "shard", options.Shard)
	address, err := loopbackAddress(cmp.Or(options.Listen, "127.0.0.1:6444"))
	if err != nil {
		return err
	}
	if err := options.Admission.Validate(); err != nil {
		return err
	}
	s, err := newServer(ctx, options)
	if err != nil {
		return err
	}
	return s.run(ctx, address)
}

func loopbackAddress(listen string) (netip.AddrPort, error) {
	address, err := netip.ParseAddrPort(strings.Replace(listen, "localhost:", "127.0.0.1:", 1))
	if err != nil || !address.Addr().IsLoopback() {
		return address, fmt.Errorf("cannot listen on %q: the proxy serves on loopback only, so give an address such as 127.0.0.1:6444", listen)
	}
	return address, nil
}
