// Package node runs a cluster of one node with real Pods: a control plane, the controller manager, the scheduler,
// the kubelet and containerd. Start with Start. The program in boot is the part that runs inside.
//
// All of it runs in Linux namespaces of its own, as a user with no privileges on the host. Its network has no way
// out, and the only way in is a relay from a loopback port to the API server. There is no DNS and no kube-proxy,
// and neither resource limits nor NetworkPolicies are enforced. Images are imported, never pulled.
package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"shardgate.dev/shardgate/internal/test/controlplane"
)

const startTimeout = 5 * time.Minute

// Node is a running cluster.
type Node struct {
	// Dir holds the logs of the cluster's programs.
	Dir string
	// ControlPlane has only Config, Kubeconfig and AuditLog. Its processes cannot be stopped from outside.
	ControlPlane *controlplane.ControlPlane

	boot *exec.Cmd
	// lifeline is the standard input of boot, which exits when it closes: in Stop, or when this process dies.
	lifeline io.Closer
	exited   chan struct{}
}

// Start returns once the node can run Pods. The audit policy may be empty. The caller must Stop the node.
func Start(ctx context.Context, auditPolicy string) (*Node, error) {
	dir, err := os.MkdirTemp("", "shardgate-node-")
	if err != nil {
		return nil, err
	}
	n := &Node{Dir: dir}
	if err := n.start(ctx, auditPolicy); err != nil {
		n.Stop()
		return nil, fmt.Errorf("starting the test node: %w", err)
	}
	return n, nil
}

func (n *Node) start(ctx context.Context, auditPolicy string) error {
	if err := copyPrograms(n.file("bin")); err != nil {
		return err
	}
	if err := os.WriteFile(n.file("audit-policy.yaml"), []byte(auditPolicy), 0o600); err != nil {
		return err
	}
	if err := n.startBoot(); err != nil {
		return err
	}
	if err := n.await(ctx, "the API server", n.readKubeconfig); err != nil {
		return err
	}
	if err := n.ImportPause(ctx, "example.com/pause:1"); err != nil { // containerd.toml names this image.
		return err
	}
	return n.await(ctx, "the kubelet and the controller manager", n.acceptsPods)
}

func (n *Node) startBoot() error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }()
	log, err := os.Create(n.file("boot.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	if err := giveToNode(n.Dir); err != nil {
		return err
	}
	boot := inNewNamespaces(n.file("bin/boot"), n.Dir)
	boot.Dir, boot.Stdout, boot.Stderr, boot.ExtraFiles = n.Dir, log, log, []*os.File{socket}
	boot.Env = []string{"PATH=" + n.file("bin") + ":/usr/sbin:/usr/bin:/sbin:/bin", "KUBEBUILDER_ASSETS=" + n.file("bin"), "TMPDIR=" + n.Dir}
	if n.lifeline, err = boot.StdinPipe(); err != nil {
		return err
	}
	if err := boot.Start(); err != nil {
		return err
	}
	n.boot, n.exited = boot, make(chan struct{})
	go func() {
		_ = boot.Wait() // Err reports the log, which says more.
		close(n.exited)
	}()
	return nil
}

// await waits until check returns nil, and gives up as soon as the node has ended.
func (n *Node) await(ctx context.Context, what string, check func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		last = check(ctx)
		return last == nil, n.Err()
	})
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", what, errors.Join(last, err))
	}
	return nil
}

func (n *Node) readKubeconfig(context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", n.file("kubeconfig"))
	if err != nil {
		return err
	}
	config.QPS = -1
	n.ControlPlane = &controlplane.ControlPlane{Config: config, Kubeconfig: n.file("kubeconfig"), AuditLog: n.file("audit.log")}
	return nil
}

// acceptsPods relies on a node's being registered with a taint, which the controller manager removes once it is Ready.
func (n *Node) acceptsPods(ctx context.Context) error {
	client, err := kubernetes.NewForConfig(n.ControlPlane.Config)
	if err != nil {
		return err
	}
	node, err := client.CoreV1().Nodes().Get(ctx, "node", metav1.GetOptions{})
	if err == nil && len(node.Spec.Taints) > 0 {
		return fmt.Errorf("the node has the taint %s and the conditions %v", node.Spec.Taints[0].Key, node.Status.Conditions)
	}
	return err
}

// Err is nil while the node runs. After that it says why the node ended.
func (n *Node) Err() error {
	select {
	case <-n.exited:
		log, err := os.ReadFile(n.file("boot.log"))
		return errors.Join(fmt.Errorf("the test node has ended: %s", log), err)
	default:
		return nil
	}
}

// Enter returns the start of a command line that runs a program in the node's network, where it can reach Pods.
// The program sees the host's files, and the kubeconfig works there too.
func (n *Node) Enter() []string {
	enter := []string{"nsenter", "--target=" + strconv.Itoa(n.boot.Process.Pid), "--net"}
	if os.Geteuid() == 0 {
		return enter
	}
	return append(enter, "--user", "--preserve-credentials") // Any other user has the right to enter only as the node's root.
}

// ContainerRoot returns the path at which the host sees the files of a running container, its mounts included.
// The ID is the one in the Pod's status.
func (n *Node) ContainerRoot(containerID string) (string, error) {
	nodeRoot := fmt.Sprintf("/proc/%d/root", n.boot.Process.Pid)
	task := filepath.Join(nodeRoot, "run/containerd/io.containerd.runtime.v2.task/k8s.io", strings.TrimPrefix(containerID, "containerd://"))
	pid, err := os.ReadFile(filepath.Join(task, "init.pid"))
	return filepath.Join(nodeRoot, "proc", string(pid), "root"), err
}

// Stop ends every process of the node, and removes its files.
func (n *Node) Stop() {
	if n.boot != nil {
		_ = n.lifeline.Close()
		<-n.exited
	}
	_ = os.RemoveAll(n.Dir)
}

func (n *Node) file(name string) string { return filepath.Join(n.Dir, name) }
