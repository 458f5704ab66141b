// Package controlplane runs a real etcd and a real kube-apiserver on loopback.
//
// RBAC is on. There is no controller manager and no kubelet: Pods never run, nothing is garbage
// collected, and a deleted namespace stays Terminating. Package node adds those parts.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/process"
)

const startTimeout = 3 * time.Minute

// ServiceIP is the address of the Service "kubernetes": the first of the service range.
const ServiceIP = "10.0.0.1"

// Options adjust a control plane. The zero value is ready to use.
type Options struct {
	// APIServerFlags come last, so they override the defaults.
	APIServerFlags []string
	// Users maps the names of further token users to their groups.
	Users map[string][]string
	// AuditPolicy, if set, is the YAML of an audit policy. AuditLog then names the log.
	AuditPolicy string
	// ServePods puts the API server at ServiceIP, port 443, where Pods look for it. It also keeps the admission
	// plugins that need a controller manager. It is for the test node, which has a network of its own.
	ServePods bool
}

// ControlPlane is a running etcd and API server.
type ControlPlane struct {
	// Config is an administrator's, with no client-side rate limit.
	Config *rest.Config
	// Kubeconfig is the path of a kubeconfig file for Config.
	Kubeconfig string
	// AuditLog is the path of the audit log: one JSON event a line.
	AuditLog string
	// EtcdURL is where etcd serves its clients.
	EtcdURL string

	Etcd, APIServer *process.Process

	dir    string
	tokens map[string]string
}

// Start returns once the API server is ready. The caller must Stop it.
func Start(ctx context.Context, options Options) (*ControlPlane, error) {
	etcd, err := binaries.Etcd.Path()
	if err != nil {
		return nil, err
	}
	apiServer, err := binaries.APIServer.Path()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "shardgate-control-plane-")
	if err != nil {
		return nil, err
	}
	plane := &ControlPlane{
		Kubeconfig: filepath.Join(dir, "kubeconfig"),
		AuditLog:   filepath.Join(dir, "audit.log"),
		Etcd:       &process.Process{Path: etcd, LogFile: filepath.Join(dir, "etcd.log")},
		APIServer:  &process.Process{Path: apiServer, LogFile: filepath.Join(dir, "kube-apiserver.log")},
		dir:        dir,
	}
	if err := plane.start(ctx, options); err != nil {
		plane.Stop()
		return nil, fmt.Errorf("starting the control plane: %w", err)
	}
	return plane, nil
}

func (c *ControlPlane) start(ctx context.Context, options Options) error {
	var ports [3]string
	for i := range ports {
		var err error
		if ports[i], err = FreePort(ctx); err != nil {
			return err
		}
	}
	etcdURL, peerURL, port := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1], ports[2]
	c.EtcdURL = etcdURL
	c.Etcd.Args = []string{
		"--data-dir=" + c.file("etcd"),
		"--listen-client-urls=" + etcdURL,
		"--advertise-client-urls=" + etcdURL,
		"--listen-peer-urls=" + peerURL,
		"--unsafe-no-fsync",
		"--log-level=error",
	}
	if err := c.Etcd.Start(); err != nil {
		return err
	}

	ip := "127.0.0.1"
	if options.ServePods {
		ip, port = ServiceIP, "443"
	}
	var err error
	if c.APIServer.Args, err = c.writeCredentials("https://"+net.JoinHostPort(ip, port), options.Users); err != nil {
		return err
	}
	c.APIServer.Args = append(c.APIServer.Args,
		"--etcd-servers="+etcdURL,
		"--bind-address="+ip,
		"--secure-port="+port,
		"--advertise-address="+ip,
		"--endpoint-reconciler-type=none", // The reconciler refuses a loopback address.
		"--service-cluster-ip-range=10.0.0.0/16",
		"--authorization-mode=RBAC",
	)
	if !options.ServePods {
		// These plugins rely on a controller manager, to create service accounts and to remove finalizers.
		c.APIServer.Args = append(c.APIServer.Args, "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection")
	}
	if options.AuditPolicy != "" {
		if err := os.WriteFile(c.file("audit-policy.yaml"), []byte(options.AuditPolicy), 0o600); err != nil {
			return err
		}
		c.APIServer.Args = append(c.APIServer.Args,
			"--audit-policy-file="+c.file("audit-policy.yaml"),
			"--audit-log-path="+c.AuditLog,
			"--audit-log-maxsize=100000", // In megabytes: never rotated.
		)
	}
	c.APIServer.Args = append(c.APIServer.Args, options.APIServerFlags...)
	return c.StartAPIServer(ctx)
}

// RestartAPIServer kills the API server, and starts it on the same port and data.
func (c *ControlPlane) RestartAPIServer(ctx context.Context) error {
	c.APIServer.Kill()
	return c.StartAPIServer(ctx)
}

// StartAPIServer starts an API server that was stopped or killed, and waits until it is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	client, err := rest.HTTPClientFor(c.Config)
	if err != nil {
		return err
	}
	if err := c.APIServer.Start(); err != nil {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, startTimeout, false, func(ctx context.Context) (bool, error) {
		if !c.Etcd.Running() || !c.APIServer.Running() {
			return false, errors.New("a process exited")
		}
		return answersOK(ctx, client, c.Config.Host+"/readyz") && answersOK(ctx, client, c.Config.Host+"/api/v1/namespaces/default"), nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the API server: %w\netcd:\n%s\nkube-apiserver:\n%s", err, c.Etcd.Tail(10), c.APIServer.Tail(30))
	}
	return nil
}

// Stop ends both processes and removes their data.
func (c *ControlPlane) Stop() {
	c.APIServer.Kill()
	c.Etcd.Kill()
	_ = os.RemoveAll(c.dir)
}

// ControllerManagerFlags give a controller manager the API server's authority, and its key for service account tokens.
func (c *ControlPlane) ControllerManagerFlags() []string {
	return []string{
		"--root-ca-file=" + c.file("tls-cert-file"),
		"--service-account-private-key-file=" + c.file("service-account-signing-key-file"),
	}
}

func (c *ControlPlane) file(name string) string { return filepath.Join(c.dir, name) }

func answersOK(ctx context.Context, client *http.Client, url string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return false
	}
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// portClaims keeps a UDP socket open on each port that FreePort has chosen. So no test process chooses it again,
// even while nothing listens on its TCP side.
var portClaims sync.Map

// FreePort returns an unused loopback port. The port is below the kernel's ephemeral range,
// so no outgoing connection takes it before its server starts, or while that server restarts.
func FreePort(ctx context.Context) (string, error) {
	const first, count, tries = 10000, 22000, 100
	var err error
	for range tries {
		port := strconv.Itoa(first + rand.IntN(count))
		var claim net.PacketConn
		if claim, err = new(net.ListenConfig).ListenPacket(ctx, "udp", "127.0.0.1:"+port); err != nil {
			continue
		}
		portClaims.Store(port, claim)
		var listener net.Listener
		if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+port); err == nil {
			return port, listener.Close()
		}
	}
	return "", fmt.Errorf("finding a free port: %w", err)
}
