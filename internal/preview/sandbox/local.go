package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"time"

	"shardgate.dev/shardgate/internal/preview/sandbox/inside"
	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

// Local is an operator that runs as a program on this machine, in a network namespace that has only loopback.
type Local struct {
	Command []string
	// Env is added to this process's environment.
	Env []string
	// Namespace is the one that the operator believes it runs in.
	Namespace string
	// AllowNetwork runs the operator without any namespaces.
	AllowNetwork bool
	// Log receives the operator's output, if it is set.
	Log io.Writer
	// Shardgate is the path of the shardgate program. By default it is this process's own.
	Shardgate string
}

// Run returns nil once ctx has ended and the operator is gone, and an *ExitError if the operator exits before that.
// If this process is killed, the relay sees the tunnel close, and ends the operator.
func (l Local) Run(ctx context.Context, api http.Handler) error {
	if len(l.Command) == 0 {
		return errors.New("the operator's command is empty")
	}
	relay, err := l.relayCommand(ctx)
	if err != nil {
		return err
	}
	to, toErr := relay.StdinPipe()
	from, fromErr := relay.StdoutPipe()
	if err := errors.Join(toErr, fromErr); err != nil {
		return err
	}
	if err := relay.Start(); err != nil {
		if !l.AllowNetwork {
			return notIsolated(fmt.Errorf("this machine does not let you create Linux namespaces (%w)", err))
		}
		return err
	}
	defer func() { _ = relay.Wait() }()
	end, err := tunnel.Outer(from, to)
	if err != nil {
		return err
	}
	defer end.Close()
	defer context.AfterFunc(ctx, func() { _ = end.Close() })()

	start := tunnel.Start{Command: l.Command, Namespace: l.Namespace, Isolate: !l.AllowNetwork}
	if start.Isolate {
		start.Port = inside.ServicePort
	}
	if err := serve(end, start, api); ctx.Err() == nil {
		return err
	}
	return nil
}

func (l Local) relayCommand(ctx context.Context) (relay *exec.Cmd, err error) {
	if l.Shardgate == "" {
		if l.Shardgate, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	// The end of ctx must not kill the relay, which has the operator to stop and files to remove.
	relay = exec.CommandContext(context.WithoutCancel(ctx), l.Shardgate, "sandbox", "relay")
	relay.Env, relay.Stderr, relay.SysProcAttr = append(os.Environ(), l.Env...), l.Log, &syscall.SysProcAttr{}
	relay.WaitDelay = time.Second // Without namespaces, a daemon that the operator started could hold the log open.
	if !l.AllowNetwork {
		if relay.SysProcAttr, err = inside.Namespaces(); err != nil {
			return nil, notIsolated(err)
		}
	}
	relay.SysProcAttr.Setpgid = true // Ctrl-C reaches this process alone, which then ends the preview in order.
	return relay, nil
}
