package sandbox

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/test/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needNamespaces(t *testing.T) {
	t.Helper()
	if err := (Local{Command: role("exit")}).Run(t.Context(), http.NotFoundHandler()); errors.Is(err, ErrNotIsolated) {
		testenv.Lacks(t, err.Error())
	}
}

func TestALocalOperatorReachesTheAPIAndNothingElse(t *testing.T) {
	needNamespaces(t)
	for name, test := range map[string]struct {
		allowNetwork bool
		ways         []string
	}{
		"isolated":      {false, []string{"kubeconfig", "in-cluster", "service-name"}},
		"allow-network": {true, []string{"kubeconfig", "home"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
			check(t, err)
			defer database.Close()
			requests := make(chan string, 10)
			var log bytes.Buffer
			operator := Local{Command: append(role("client", database.Addr().String(), "wrong-token"), test.ways...), AllowNetwork: test.allowNetwork, Log: &log}

			err = operator.Run(t.Context(), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				requests <- strings.TrimPrefix(r.URL.Path, "/") + r.Header.Get("Authorization")
			}))

			if exit, ok := errors.AsType[*ExitError](err); !ok || exit.Code != 0 {
				t.Fatalf("Run() = %v, with the log:\n%s", err, &log)
			}
			var served []string
			for len(requests) > 0 {
				served = append(served, <-requests)
			}
			if !slices.Equal(served, test.ways) {
				t.Errorf("the handler served %q, want %q", served, test.ways)
			}
			if connected := wasConnectedTo(t, database); connected != test.allowNetwork {
				t.Errorf("the database got a connection: %t", connected)
			}
		})
	}
}

// wasConnectedTo makes a connection of its own, and reports whether another was ahead of it in the queue.
func wasConnectedTo(t *testing.T, listener net.Listener) bool {
	t.Helper()
	own, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	check(t, err)
	defer own.Close()
	first, err := listener.Accept()
	check(t, err)
	defer first.Close()
	return first.RemoteAddr().String() != own.LocalAddr().String()
}

func TestAnOperatorThatFailsIsToldFromOneThatCannotStart(t *testing.T) {
	t.Parallel()
	needNamespaces(t)
	var log bytes.Buffer
	err := Local{Command: role("exit"), Log: &log}.Run(t.Context(), http.NotFoundHandler())
	if exit, ok := errors.AsType[*ExitError](err); !ok || exit.Code != 7 || !strings.Contains(log.String(), "giving up") {
		t.Errorf("Run() = %v, with the log %q", err, &log)
	}
	err = Local{Command: []string{"./no-such-operator"}}.Run(t.Context(), http.NotFoundHandler())
	if _, exited := errors.AsType[*ExitError](err); err == nil || exited || !strings.Contains(err.Error(), "./no-such-operator") {
		t.Errorf("Run() of a missing program = %v", err)
	}
}

func TestALocalOperatorEndsWithThePreview(t *testing.T) {
	needNamespaces(t)
	for _, mode := range []string{"isolated", "allow-network"} {
		t.Run(mode+", interrupted", func(t *testing.T) {
			expectNothingLeft(t, func(output *os.File, temp string) func() {
				ctx, cancel := context.WithCancel(t.Context())
				result := make(chan error)
				operator := Local{Command: role("parent"), Env: []string{"TMPDIR=" + temp}, AllowNetwork: mode == "allow-network", Log: output}
				go func() { result <- operator.Run(ctx, http.NotFoundHandler()) }()
				return func() {
					cancel()
					check(t, <-result)
				}
			})
		})
		t.Run(mode+", killed", func(t *testing.T) {
			expectNothingLeft(t, func(output *os.File, temp string) func() {
				preview := exec.CommandContext(t.Context(), os.Args[0], "preview", mode)
				preview.Env, preview.Stdout = append(os.Environ(), "TMPDIR="+temp), output
				check(t, preview.Start())
				return func() {
					check(t, preview.Process.Kill())
					_ = preview.Wait()
				}
			})
		})
	}
}

// expectNothingLeft ends a preview whose operator runs. Every process of it holds the same pipe, which closes with the last one.
func expectNothingLeft(t *testing.T, start func(output *os.File, temp string) (end func())) {
	t.Parallel()
	reader, writer, err := os.Pipe()
	check(t, err)
	defer reader.Close()
	check(t, reader.SetReadDeadline(time.Now().Add(2*time.Minute)))
	temp := t.TempDir()
	end := start(writer, temp)
	if line, err := bufio.NewReader(reader).ReadString('\n'); line != "running\n" {
		t.Fatalf("the operator printed %q: %v", line, err)
	}
	end()
	check(t, writer.Close())
	if _, err := io.ReadAll(reader); err != nil {
		t.Fatalf("a process is left: %v", err)
	}
	if files, err := os.ReadDir(temp); err != nil || len(files) > 0 {
		t.Errorf("files are left: %v %v", files, err)
	}
}

func TestWithoutNamespacesALocalOperatorIsNotStarted(t *testing.T) {
	t.Parallel()
	needNamespaces(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	preview := exec.CommandContext(ctx, os.Args[0], "preview", "without-namespaces")
	preview.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, _ := preview.CombinedOutput()
	if !bytes.HasPrefix(output, []byte(ErrNotIsolated.Error())) || !bytes.Contains(output, []byte("--allow-network")) {
		t.Errorf("the preview printed %q", output)
	}
}
