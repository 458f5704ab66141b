package batchread

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// longAnswer is how much must arrive after a request before batches begin, so that short answers do not wait.
	longAnswer = 256 << 10
	batchSize  = 128 << 10
	// maxDelay is how long the bytes of an incomplete batch wait, such as the last ones of an answer.
	maxDelay = 2 * time.Millisecond
)

func wrap(plain net.Conn) net.Conn {
	tcp, ok := plain.(*net.TCPConn)
	if !ok {
		return plain
	}
	socket, err := tcp.SyscallConn()
	if err != nil {
		return plain
	}
	return &conn{Conn: plain, socket: socket}
}

// conn has the kernel collect each batch, by raising the socket's low-water mark. While the mark is raised, a read that finds
// nothing could sleep through the end of the answer. So conn then reads only what it knows to be queued.
type conn struct {
	net.Conn
	socket   syscall.RawConn
	received atomic.Int64 // bytes since the last write

	readMu sync.Mutex // is held by Read, and guards the next two fields
	raised bool       // The low-water mark is batchSize.
	queued int        // The socket has at least this many bytes.

	deadlineMu sync.Mutex // guards deadline, and is held while awaitBatch has put its own in that one's place
	deadline   time.Time  // the caller's, for reads
}

func (c *conn) Write(data []byte) (int, error) {
	c.received.Store(0)
	return c.Conn.Write(data)
}

func (c *conn) Read(buffer []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	if c.queued <= 0 && c.received.Load() >= longAnswer && c.setRaised(true) == nil {
		c.queued = c.awaitBatch()
	}
	if c.queued <= 0 {
		if err := c.setRaised(false); err != nil {
			return 0, err
		}
	}
	n, err := c.Conn.Read(buffer)
	c.queued -= n
	c.received.Add(int64(n))
	return n, err
}

func (c *conn) setRaised(raised bool) error {
	if c.raised == raised {
		return nil
	}
	mark := 1
	if raised {
		mark = batchSize
	}
	var refused error
	err := c.socket.Control(func(fd uintptr) { refused = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark) })
	if err = errors.Join(err, refused); err == nil {
		c.raised = raised
	}
	return err
}

// awaitBatch waits until the kernel wakes it or maxDelay has passed, and returns the number of bytes that are then queued.
// It ignores errors, because it then returns 0, and the plain read that follows reports what is wrong with the connection.
func (c *conn) awaitBatch() (queued int) {
	c.deadlineMu.Lock()
	defer c.deadlineMu.Unlock()
	count := func(fd uintptr) { queued, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }
	_ = c.Conn.SetReadDeadline(time.Now().Add(maxDelay))
	calls := 0
	err := c.socket.Read(func(fd uintptr) (done bool) {
		count(fd)
		calls++
		return queued >= batchSize || calls > 1
	})
	if err != nil {
		_ = c.socket.Control(count)
	}
	_ = c.Conn.SetReadDeadline(c.deadline)
	return queued
}

func (c *conn) SetReadDeadline(deadline time.Time) error {
	c.deadlineMu.Lock()
	defer c.deadlineMu.Unlock()
	c.deadline = deadline
	return c.Conn.SetReadDeadline(deadline)
}

func (c *conn) SetDeadline(deadline time.Time) error {
	return errors.Join(c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline))
}
