package inside

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

var errNotIsolated = errors.New("cannot set up Linux namespaces")

// supervise runs a local operator until it exits or ctx ends, and returns its exit code.
func supervise(ctx context.Context, end *tunnel.End, start tunnel.Start) (int, error) {
	env, dir := os.Environ(), ServiceAccountDir
	if start.Isolate {
		if err := furnishNamespaces(); err != nil {
			return 0, fmt.Errorf("%w: %w", errNotIsolated, err)
		}
	} else {
		var err error
		if dir, err = os.MkdirTemp("", "shardgate-preview-"); err != nil {
			return 0, err
		}
		defer os.RemoveAll(dir)
		// With a network, a client that ignored KUBECONFIG and read the user's ~/.kube/config would write for real.
		env = append(env, "HOME="+dir)
	}
	port, err := forward(ctx, end, start.Port)
	if err != nil {
		return 0, err
	}
	if err := writeCredentials(dir, start, port); err != nil {
		return 0, err
	}
	for _, variable := range Environment(dir, port) {
		env = append(env, variable[0]+"="+variable[1])
	}

	// The operator is killed without warning. It has nothing to save, and what it did on its way out would be no part of an upgrade.
	operator := exec.CommandContext(ctx, start.Command[0], start.Command[1:]...)
	operator.Env, operator.Stdout, operator.Stderr = env, os.Stderr, os.Stderr
	operator.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := startUnprivileged(operator); err != nil {
		return 0, err
	}
	_ = operator.Wait()
	_ = syscall.Kill(-operator.Process.Pid, syscall.SIGKILL) // The command may be a script that started the operator.
	if status := operator.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil // Shells and the kubelet report a signal this way.
	}
	return operator.ProcessState.ExitCode(), nil
}
