package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"

	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

// connect starts the relay in the Pod, and calls ended when it exits. An exec goes through the kubelet, so no
// NetworkPolicy applies to it. An attach would do too, but the container's log would then keep all that passes.
func (r podRun) connect(ctx context.Context, pod *corev1.Pod, ended func(error)) (*tunnel.End, error) {
	request := r.client.CoreV1().RESTClient().Post().Namespace(r.Namespace).Resource("pods").Name(pod.Name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: relayContainer, Command: sandboxCommand("pod-relay"), Stdin: true, Stdout: true}, scheme.ParameterCodec)
	executor, err := remotecommand.NewWebSocketExecutor(r.Config, http.MethodGet, request.URL().String())
	if err != nil {
		return nil, err
	}
	stdin, to := io.Pipe()
	from, stdout := io.Pipe()
	go func() {
		// The executor logs an error for each of its streams when the preview hangs up, and returns those that matter.
		err := executor.StreamWithContext(logr.NewContext(ctx, logr.Discard()), remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout})
		if err == nil {
			err = errors.New("it ended")
		}
		ended(fmt.Errorf("exec in the preview's Pod %s/%s: %w", r.Namespace, pod.Name, err))
		_, _ = stdin.Close(), stdout.Close()
	}()
	return tunnel.Outer(from, to)
}
