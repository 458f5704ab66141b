//go:build !linux

package batchread

import "net"

// wrap returns conn as it is, because only Linux is known to wake a reader by its low-water mark.
func wrap(conn net.Conn) net.Conn { return conn }
