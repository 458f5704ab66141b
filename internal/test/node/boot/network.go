//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"shardgate.dev/shardgate/internal/test/controlplane"
)

// configureNetwork names the node, brings loopback up and gives it the API server's service address.
// Pods then reach the API server through their default route, with no kube-proxy.
func configureNetwork() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	alias, err := unix.NewIfreq("lo:service")
	if err != nil {
		return err
	}
	if err := errors.Join(
		unix.Sethostname([]byte("node")),
		unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback),
		alias.SetInet4Addr(net.ParseIP(controlplane.ServiceIP).To4()),
		unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias),
		alias.SetInet4Addr(net.CIDRMask(32, 32)),
		unix.IoctlIfreq(socket, unix.SIOCSIFNETMASK, alias),
	); err != nil {
		return fmt.Errorf("configuring the network: %w", err)
	}
	return nil
}

func relayToAPIServer(ctx context.Context, listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			panic(err)
		}
		go relay(ctx, client)
	}
}

func relay(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", controlplane.ServiceIP+":443")
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
