package conformance_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"

	"shardgate.dev/shardgate/internal/test/harness"
)

// A connector joins stdin and stdout to a Pod, whose URL it is given, and returns when the stream ends.
type connector func(ctx context.Context, config *rest.Config, pod string, stdin io.Reader, stdout io.Writer) error

func command(subresource string, webSocket bool) connector {
	return func(ctx context.Context, config *rest.Config, pod string, stdin io.Reader, stdout io.Writer) error {
		target, err := url.Parse(pod + "/" + subresource + "?command=cat&stdin=true&stdout=true")
		if err != nil {
			return err
		}
		executor, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, target)
		if webSocket {
			executor, err = remotecommand.NewWebSocketExecutor(config, http.MethodGet, target.String())
		}
		if err != nil {
			return err
		}
		return executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout})
	}
}

func portForward(webSocket bool) connector {
	return func(ctx context.Context, config *rest.Config, pod string, stdin io.Reader, stdout io.Writer) error {
		target, urlErr := url.Parse(pod + "/portforward")
		transport, upgrader, err := spdy.RoundTripperFor(config)
		if err := errors.Join(urlErr, err); err != nil {
			return err
		}
		dialer := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, target)
		if webSocket {
			if dialer, err = portforward.NewSPDYOverWebsocketDialer(target, config); err != nil {
				return err
			}
		}
		conn, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		header := http.Header{}
		header.Set(corev1.StreamType, corev1.StreamTypeData)
		stream, err := conn.CreateStream(header)
		if err != nil {
			return err
		}
		go func() { _, _ = io.Copy(stream, stdin) }()
		_, err = io.Copy(stdout, stream)
		return err
	}
}

var connectors = map[string]connector{
	"exec over SPDY":              command("exec", false),
	"exec over WebSocket":         command("exec", true),
	"attach over SPDY":            command("attach", false),
	"attach over WebSocket":       command("attach", true),
	"port-forward over SPDY":      portForward(false),
	"port-forward over WebSocket": portForward(true),
}

// echo connects, and has one line sent back. The stream then stays open, and ended is closed when it no longer is.
func (connect connector) echo(t *testing.T, config *rest.Config, pod string) (ended <-chan struct{}, err error) {
	stdin, typed := io.Pipe()
	shown, stdout := io.Pipe()
	context.AfterFunc(t.Context(), func() { _ = stdin.Close() })
	done := make(chan struct{})
	go func() {
		defer close(done)
		stdout.CloseWithError(connect(t.Context(), config, config.Host+pod, stdin, stdout))
	}()
	go func() { _, _ = io.WriteString(typed, "hello\n") }()
	defer time.AfterFunc(harness.Timeout, func() { stdout.CloseWithError(errors.New("no echo")) }).Stop()
	line, err := bufio.NewReader(shown).ReadString('\n')
	if err == nil && line != "hello\n" {
		err = fmt.Errorf("the echo is %q", line)
	}
	return done, err
}

func TestStreamsToPods(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	mine, _ := f.pair(t)
	kubelet := newKubelet(t, f.Cluster)
	for _, pod := range []*corev1.Pod{f.pod("own", "mine"), f.pod("hidden", "theirs"), f.pod("shared", "")} {
		pod.Spec.NodeName = kubelet.node
		f.Create(t, pod)
	}
	own, hidden := f.core("pods", "own"), f.core("pods", "hidden")

	checkEqual(t, []string{string(f.stable.expect(t, get(own+"/log"), http.StatusOK).body)}, "log of own\n")
	followed, err := f.stable.open(t.Context(), get(own+"/log?follow=true"))
	harness.Check(t, err)
	defer followed.Body.Close()
	line, err := bufio.NewReader(followed.Body).ReadString('\n')
	harness.Check(t, err)
	checkEqual(t, []string{line}, "log of own\n")
	for _, subresource := range []string{"log", "exec", "attach", "portforward", "proxy/"} {
		f.stable.refuses(t, get(hidden+"/"+subresource), http.StatusNotFound)
	}

	moving, staying := map[string]<-chan struct{}{}, map[string]<-chan struct{}{}
	for name, connect := range connectors {
		if moving[name], err = connect.echo(t, f.stable.Config, own); err != nil {
			t.Errorf("%s to the shard's own Pod: %v", name, err)
		}
		if staying[name], err = connect.echo(t, f.stable.Config, f.core("pods", "shared")); err != nil {
			t.Errorf("%s to a shared Pod: %v", name, err)
		}
		if _, err := connect.echo(t, f.stable.Config, hidden); err == nil {
			t.Errorf("%s to a hidden Pod works", name)
		}
	}
	if _, reached := kubelet.reached.Load("hidden"); reached {
		t.Error("a request for the hidden Pod reached its kubelet")
	}

	f.move(t, mine, harness.Canary)
	for name, connect := range connectors {
		select {
		case <-moving[name]:
		case <-time.After(harness.Timeout):
			t.Fatalf("%s outlived the move", name)
		}
		select {
		case <-staying[name]:
			t.Errorf("the move ended %s to a shared Pod", name)
		default:
		}
		if _, err := connect.echo(t, f.canary.Config, own); err != nil {
			t.Errorf("%s from the new shard: %v", name, err)
		}
	}
}

func TestAClientThatNeverClosesAnEndedStreamHoldsUpNoMove(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	mine, pod := f.root(t, "mine", f.stable), f.pod(exitingPod, "mine")
	pod.Spec.NodeName = newKubelet(t, f.Cluster).node
	f.Create(t, pod)
	upgraded, err := f.stable.open(t.Context(), post(f.core("pods", exitingPod, "portforward"), "").
		with("Connection", "Upgrade").with("Upgrade", "SPDY/3.1").with("X-Stream-Protocol-Version", portforward.PortForwardProtocolV1Name))
	harness.Check(t, err)
	defer upgraded.Body.Close()
	if rest, err := io.ReadAll(upgraded.Body); upgraded.StatusCode != http.StatusSwitchingProtocols || err != nil {
		t.Fatalf("got %s and %q: %v", upgraded.Status, rest, err)
	}

	f.move(t, mine, harness.Canary)
}
