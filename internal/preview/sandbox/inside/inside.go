// Package inside is the half of a sandbox that runs beside the operator. It gives the operator credentials and an
// address on loopback, and passes each connection to that address through the tunnel, still encrypted.
package inside

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

const probeTimeout = 2 * time.Second

// RelayInPod is Relay for the container that the command line reaches with an exec.
func RelayInPod(ctx context.Context) error {
	defer abandon()
	return Relay(ctx)
}

// Relay serves the tunnel on the standard input and output, until the outer half goes away.
func Relay(ctx context.Context) error {
	// By default a write to a closed standard output would end this process, before it has stopped the operator.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	end, err := tunnel.Inner(os.Stdin, os.Stdout)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-end.CloseChan()
		cancel()
	}()
	for {
		var request tunnel.Request
		if err := end.Control.Decode(&request); err != nil {
			return err
		}
		if request.Start == nil {
			if err := end.Control.Encode(tunnel.Reply{Connected: reachesAPIServer(ctx)}); err != nil {
				return err
			}
			continue
		}
		run := supervise
		if len(request.Start.Command) == 0 {
			run = openGate
		}
		code, err := run(ctx, end, *request.Start)
		reply := tunnel.Reply{ExitCode: code}
		if err != nil {
			reply.Error, reply.NotIsolated = err.Error(), errors.Is(err, errNotIsolated)
		}
		if ctx.Err() == nil {
			err = end.Control.Encode(reply)
			<-ctx.Done() // The outer half hangs up once it has read the reply.
		}
		return err
	}
}

func reachesAPIServer(ctx context.Context) bool {
	address := net.JoinHostPort(os.Getenv(HostVariable), os.Getenv(PortVariable))
	connection, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return false
	}
	_ = connection.Close()
	return true
}

// forward listens on loopback until the process ends, and returns the port.
func forward(ctx context.Context, end *tunnel.End, port int) (int, error) {
	listener, err := listen(ctx, Loopback, port, func(connection net.Conn) {
		stream, err := end.Open()
		if err != nil {
			return
		}
		defer stream.Close()
		go func() {
			_, _ = io.Copy(connection, stream)
			_ = connection.Close()
		}()
		_, _ = io.Copy(stream, connection)
	})
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, nil
}

func listen(ctx context.Context, host string, port int, handle func(net.Conn)) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer connection.Close()
				handle(connection)
			}()
		}
	}()
	return listener, nil
}
