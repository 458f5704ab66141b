//go:build linux

// Boot is the first process in the test node's namespaces. Package node starts it in the node's folder, which is
// also its argument. The folder bin there has the programs, and file descriptor 3 is a socket that listens on the host.
//
// It starts the cluster, relays that socket to the API server and writes the file "kubeconfig". It exits when its
// standard input closes or a part of the cluster ends, and the kernel then kills everything else in the node.
package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/process"
)

//go:embed config
var config embed.FS

func main() {
	if os.Getpid() != 1 || len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "boot changes mounts and the network, so it runs only inside a new node: use `make node`")
		os.Exit(2)
	}
	dir := os.Args[1]
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is for the parent, whose end closes standard input.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = os.RemoveAll(dir) // A parent that was killed cannot do this, and the programs take half a gigabyte.
		os.Exit(0)
	}()
	fmt.Fprintln(os.Stderr, run(context.Background(), dir))
	os.Exit(1)
}

// run returns only on a failure.
func run(ctx context.Context, dir string) error {
	if err := errors.Join(mountFilesystems(), configureNetwork(), os.CopyFS(".", config), os.Symlink(dir, "/run/node")); err != nil {
		return err
	}
	containerd := program("containerd", "--config=config/containerd.toml", "--address="+filepath.Join(dir, "containerd.sock"))
	if err := containerd.Start(); err != nil {
		return err
	}
	plane, err := startControlPlane(ctx)
	if err != nil {
		return err
	}
	clients := apiServerClients(plane)
	for _, client := range clients {
		if err := client.Start(); err != nil {
			return err
		}
	}
	if err := publish(ctx, plane); err != nil {
		return err
	}
	return firstExit(append(clients, containerd, plane.Etcd, plane.APIServer))
}

func program(name string, args ...string) *process.Process {
	return &process.Process{Path: name, Args: args, LogFile: name + ".log"}
}

func startControlPlane(ctx context.Context) (*controlplane.ControlPlane, error) {
	policy, err := os.ReadFile("audit-policy.yaml")
	if err != nil {
		return nil, err
	}
	return controlplane.Start(ctx, controlplane.Options{
		ServePods:   true,
		AuditPolicy: string(policy),
		APIServerFlags: []string{
			"--enable-aggregator-routing", // With no kube-proxy, a webhook can be reached only at its endpoints.
			"--kubelet-preferred-address-types=InternalIP",
		},
	})
}

func apiServerClients(plane *controlplane.ControlPlane) []*process.Process {
	kubeconfig := "--kubeconfig=" + plane.Kubeconfig
	return []*process.Process{
		program("kube-controller-manager", append(plane.ControllerManagerFlags(), kubeconfig, "--leader-elect=false", "--secure-port=0",
			"--kube-api-qps=200", "--kube-api-burst=200",
			"--node-monitor-grace-period=1h", // A kubelet that is starved of CPU has not failed.
		)...),
		program("kube-scheduler", kubeconfig, "--leader-elect=false", "--secure-port=0"),
		program("kubelet", kubeconfig, "--config=config/kubelet.yaml", "--node-ip="+controlplane.ServiceIP),
	}
}

// publish makes the API server and its audit log available outside the node. The same loopback address is also
// served inside, so that one kubeconfig works in both places.
func publish(ctx context.Context, plane *controlplane.ControlPlane) error {
	outside, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	inside, err := new(net.ListenConfig).Listen(ctx, "tcp", outside.Addr().String())
	if err != nil {
		return err
	}
	go relayToAPIServer(ctx, outside)
	go relayToAPIServer(ctx, inside)

	relayed := rest.CopyConfig(plane.Config)
	relayed.Host = "https://" + outside.Addr().String()
	return errors.Join(
		os.Symlink(plane.AuditLog, "audit.log"),
		controlplane.WriteKubeconfig("kubeconfig.partial", relayed, ""),
		os.Rename("kubeconfig.partial", "kubeconfig"),
	)
}

func firstExit(programs []*process.Process) error {
	for ; ; time.Sleep(time.Second) {
		for _, p := range programs {
			if !p.Running() {
				return fmt.Errorf("%s exited:\n%s", p.Path, p.Tail(20))
			}
		}
	}
}
