// Package batchread reads long answers from a TCP connection in batches.
//
// The API server sends a list of a built-in kind about 4 KB at a time, and more slowly than the proxy can filter it.
// A plain reader therefore goes to sleep and is woken for each object, which costs as much CPU as all its other work.
package batchread

import (
	"context"
	"net"
)

// Dial opens a connection, as net.Dialer's DialContext does.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// Dialer returns a Dial whose connections read in batches, from the time that an answer has grown long until the next request is written.
func Dialer(dial Dial) Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		plain, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return wrap(plain), nil
	}
}
