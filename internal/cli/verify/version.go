package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/proxy"
	"shardgate.dev/shardgate/rules"
)

const (
	// stopGrace is Kubernetes' default for the time between SIGTERM and SIGKILL.
	stopGrace = 30 * time.Second
	// An operator that exits this often in a row, each time within shortRun, is taken to be unable to start.
	maxShortRuns = 4
	shortRun     = 30 * time.Second
)

// version is one version of the operator. Each of its commands stands for a Pod: it has a proxy of its own, and is
// started again whenever it exits.
type version struct {
	shard    string
	commands []string
	// stop is nil while the version is not running. It returns once all its processes and proxies have ended.
	stop func()
}

func (v *version) started() bool { return v.stop != nil }

func (v *version) shutDown() {
	if v.started() {
		v.stop()
		v.stop = nil
	}
}

// start runs a version until its shutDown. A command or a proxy that cannot be kept running ends the exercise.
func (e *exercise) start(v *version) error {
	config, err := e.proxyConfig()
	if err != nil {
		return err
	}
	// Neither context ends with an interrupt, because the operators must stop before their proxies do.
	operators, stopOperators := context.WithCancel(context.Background())
	proxies, stopProxies := context.WithCancel(context.Background())
	var runningOperators, runningProxies sync.WaitGroup
	v.stop = func() {
		stopOperators()
		runningOperators.Wait()
		stopProxies()
		runningProxies.Wait()
	}
	for i, command := range v.commands {
		name := fmt.Sprintf("%s-%d", v.shard, i+1)
		p := &program{command: command, home: filepath.Join(e.dir, name), logFile: filepath.Join(e.Logs, name+".log"), namespace: e.Namespace}
		// A Pod that is replaced starts with empty volumes.
		if err := errors.Join(os.RemoveAll(p.home), os.MkdirAll(filepath.Dir(p.kubeconfig()), 0o700)); err != nil {
			return err
		}
		runningProxies.Go(func() {
			err := proxy.Run(proxies, proxy.Options{
				Config: config, Rules: e.rules.Name, Shard: v.shard, Kubeconfig: p.kubeconfig(), Namespace: e.Namespace,
				Listen: "127.0.0.1:0", SystemNamespace: e.systemNamespace, Log: e.log,
				RestartOperator: e.Operator.Handover == rules.HandoverRestart,
			})
			if proxies.Err() == nil {
				e.abort(fmt.Errorf("the proxy of the %s version has stopped: %w", v.shard, err))
			}
		})
		runningOperators.Go(func() {
			err := p.keepRunning(operators, func(how string) {
				e.note(fmt.Sprintf("the %s version ended (%s), and was started again", v.shard, how))
			})
			if err != nil {
				e.abort(fmt.Errorf("the %s version %w", v.shard, err))
			}
		})
	}
	return nil
}

// program is one shell command.
type program struct {
	command, home, logFile, namespace string
}

// kubeconfig is where a client looks by default, so one that ignores KUBECONFIG finds the proxy too, and not the user's cluster.
func (p *program) kubeconfig() string { return filepath.Join(p.home, ".kube", "config") }

// keepRunning waits for the proxy's kubeconfig, and then runs the command until ctx ends.
func (p *program) keepRunning(ctx context.Context, exited func(how string)) error {
	for _, err := os.Stat(p.kubeconfig()); err != nil; _, err = os.Stat(p.kubeconfig()) {
		if !pause.For(ctx, 50*time.Millisecond) {
			return nil
		}
	}
	for shortRuns := 0; ; {
		began := time.Now()
		state, err := p.run(ctx)
		if ctx.Err() != nil {
			return nil
		} else if state == nil {
			return fmt.Errorf("cannot be started: %w", err)
		}
		if shortRuns++; time.Since(began) > shortRun {
			shortRuns = 0
		}
		if shortRuns == maxShortRuns {
			return fmt.Errorf("keeps ending (%s): see %s", state, p.logFile)
		}
		exited(state.String())
		pause.For(ctx, time.Second)
	}
}

func (p *program) run(ctx context.Context) (*os.ProcessState, error) {
	log, err := os.OpenFile(p.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", p.command)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+p.kubeconfig(), "HOME="+p.home, "NAMESPACE="+p.namespace, "KUBERNETES_SERVICE_HOST=", "KUBERNETES_SERVICE_PORT=")
	// The output goes through a pipe, so that Run waits for every process that the shell has started, and not only for the shell.
	output := struct{ io.Writer }{log}
	cmd.Stdout, cmd.Stderr = output, output
	// In a process group of its own, the whole command can be signalled, and Ctrl-C does not reach it before the clean-up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = stopGrace
	err = cmd.Run()
	if cmd.Process != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // It fails if nothing is left of the group.
	}
	return cmd.ProcessState, err
}
