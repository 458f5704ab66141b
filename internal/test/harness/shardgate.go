package harness

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"shardgate.dev/shardgate/internal/test/controlplane"
)

// SystemNamespace is where the controller and the proxies keep their Leases by default.
const SystemNamespace = "shardgate-system"

const (
	shardgatePackage = "cmd/shardgate"
	anyAdminPort     = "--admin-listen=127.0.0.1:0"
)

// binary returns the shardgate program that the cluster runs.
func (c *Cluster) binary(t T) string {
	t.Helper()
	if c.Binary != "" {
		return c.Binary
	}
	return Build(t, shardgatePackage)
}

// Result is the outcome of a command.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
}

// Shardgate runs the shardgate command to its end, as the cluster's administrator.
func (c *Cluster) Shardgate(t T, args ...string) Result {
	t.Helper()
	return c.ShardgateWithInput(t, "", args...)
}

// WaitInVain runs a command with --wait for something that will not happen, and returns all that it printed.
// A timeout includes the command's start, which a busy machine draws out, so it grows until the command has got as far as waiting.
func (c *Cluster) WaitInVain(t T, args ...string) string {
	t.Helper()
	for timeout := 2 * time.Second; ; timeout *= 2 {
		result := c.Shardgate(t, append(args, "--wait", "--timeout="+timeout.String())...)
		switch {
		case result.ExitCode == 1 && strings.Contains(result.Stderr, "stopped waiting"):
			return result.Stdout + result.Stderr
		case result.ExitCode != 1 || timeout > Timeout/4:
			t.Fatalf("shardgate %s did not wait in vain: %+v", strings.Join(args, " "), result)
		}
	}
}

// ShardgateWithInput is Shardgate with standard input.
func (c *Cluster) ShardgateWithInput(t T, stdin string, args ...string) Result {
	t.Helper()
	binary := c.binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), 4*Timeout) // Commands such as verify wait for many things in turn.
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Env = append(append(os.Environ(), raceOptions), kubeEnv(c.Kubeconfig)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && (!exited || ctx.Err() != nil) {
		t.Fatalf("shardgate %s did not finish: %v\n%s%s", strings.Join(args, " "), err, &stdout, &stderr)
	}
	Check(t, dataRace("shardgate", stderr.String()))
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

// kubeEnv keeps a child away from the user's own kubeconfig and discovery cache.
func kubeEnv(kubeconfig string) []string {
	return []string{"KUBECONFIG=" + kubeconfig, "KUBECACHEDIR=" + kubeconfig + ".cache"}
}

// Install runs shardgate install, unless it has been run on this cluster.
func (c *Cluster) Install(t T) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.installed {
		return
	}
	if result := c.Shardgate(t, "install"); result.ExitCode != 0 {
		t.Fatalf("shardgate install: %s", result.Stderr)
	}
	Eventually(t, "Shardgate's kinds are served", func() error { return c.servesShardgate(t.Context()) })
	c.installed = true
}

// Controller installs Shardgate and returns the one controller that serves all tests of the cluster.
// It lives as long as the cluster, so tests must not stop it.
func (c *Cluster) Controller(t T) *Server {
	t.Helper()
	c.Install(t)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.controller == nil {
		// A controller exits when its lease lapses, and on a loaded machine that would fail every test.
		c.controller = &Server{c.newController(t, []string{"--leader-elect-lease-duration=3m", "--placement-listen=127.0.0.1:0"})}
		c.controller.Start(t)
	}
	t.Cleanup(func() {
		if t.Failed() {
			c.controller.keepLog.Store(true)
			t.Logf("%s", c.controller.recentLog())
		}
	})
	c.controller.WaitReady(t)
	return c.controller
}

// StartController installs Shardgate and starts a controller that is the test's to stop, kill or pause.
// A controller serves every ShardRules, so the cluster must be the test's own too.
func (c *Cluster) StartController(t T, flags ...string) *Server {
	t.Helper()
	c.Install(t)
	controller := &Server{c.newController(t, flags)}
	controller.endWith(t)
	controller.Start(t)
	controller.WaitReady(t)
	return controller
}

func (c *Cluster) newController(t T, flags []string) *Program {
	t.Helper()
	return newProgram(t, "controller", c.binary(t), append([]string{"controller", anyAdminPort}, flags...), kubeEnv(c.Kubeconfig))
}

// Proxy is a running shardgate proxy. It has the same port and kubeconfig in every run.
type Proxy struct {
	Server
	// Kubeconfig is the path of the file that the proxy writes.
	Kubeconfig string
	// Config and Clients are made from that file. WaitReady sets them.
	Config *rest.Config
	Clients

	cluster *Cluster
	rules   string
	// standIn is nil unless StandIn has been called.
	standIn func(context.Context)
}

// StartProxy starts a proxy and waits until it is ready. Its credentials are the administrator's,
// unless the flags include --kubeconfig.
func (c *Cluster) StartProxy(t T, rulesName, shard string, flags ...string) *Proxy {
	t.Helper()
	proxy := c.LaunchProxy(t, rulesName, shard, flags...)
	proxy.WaitReady(t)
	return proxy
}

// LaunchProxy is StartProxy without the wait.
func (c *Cluster) LaunchProxy(t T, rulesName, shard string, flags ...string) *Proxy {
	t.Helper()
	binary := c.binary(t)
	port, err := controlplane.FreePort(t.Context())
	Check(t, err)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	args := append([]string{
		"proxy", "--rules=" + rulesName, "--shard=" + shard, "--write-kubeconfig=" + kubeconfig, "--listen=127.0.0.1:" + port, anyAdminPort,
	}, flags...)
	// Some tests bound a proxy's memory, so it must not inherit the GOGC of `make test`.
	program := StartProgram(t, "proxy-"+shard, binary, args, append(kubeEnv(c.Kubeconfig), "GOGC=100")...)
	return &Proxy{Server: Server{program}, Kubeconfig: kubeconfig, cluster: c, rules: rulesName}
}

// WaitReady waits until /readyz passes and the kubeconfig is there.
func (p *Proxy) WaitReady(t T) {
	t.Helper()
	p.Server.WaitReady(t)
	if p.standIn != nil {
		p.standIn(t.Context()) // A proxy that has restarted has forgotten the last list.
	}
	if p.Config != nil {
		return
	}
	p.await(t, "has written its kubeconfig", func() (err error) {
		p.Config, err = clientcmd.BuildConfigFromFlags("", p.Kubeconfig)
		return err
	})
	p.Config.QPS = -1
	p.Clients = NewClients(t, p.Config)
}

// Kubeconfig writes a configuration to a file, for a --kubeconfig flag. The namespace may be empty.
func Kubeconfig(t T, config *rest.Config, namespace string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	Check(t, controlplane.WriteKubeconfig(path, config, namespace))
	return path
}
