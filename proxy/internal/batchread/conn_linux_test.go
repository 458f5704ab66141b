package batchread

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns the two ends of a connection on loopback. A read that hangs fails after a minute.
func connect(t *testing.T) (client *conn, server net.Conn) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	plain, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	check(t, err)
	server, err = listener.Accept()
	check(t, err)
	watchdog := time.AfterFunc(time.Minute, func() { _ = plain.Close() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = plain.Close()
		_ = server.Close()
	})
	return wrap(plain).(*conn), server
}

// transfer sends random bytes in small writes, and checks that the client reads them all although nothing follows.
func transfer(t *testing.T, client *conn, server net.Conn, size int) {
	t.Helper()
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = io.CopyBuffer(struct{ io.Writer }{server}, struct{ io.Reader }{bytes.NewReader(sent)}, make([]byte, 4000))
	}()
	_, err := io.ReadFull(client, got)
	check(t, err)
	if !bytes.Equal(got, sent) {
		t.Fatal("the client read other bytes than were sent")
	}
}

// readQueuedByte has the client read a byte that has already arrived, and returns the low-water mark that this leaves.
func readQueuedByte(t *testing.T, client *conn, server net.Conn) (mark int) {
	t.Helper()
	_, err := server.Write([]byte{0})
	check(t, err)
	for queued := 0; queued == 0; {
		check(t, client.socket.Control(func(fd uintptr) { queued, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }))
	}
	_, err = client.Read(make([]byte, 1))
	check(t, err)
	check(t, client.socket.Control(func(fd uintptr) { mark, err = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT) }))
	check(t, err)
	return mark
}

func TestOnlyALongAnswerIsReadInBatches(t *testing.T) {
	client, server := connect(t)
	transfer(t, client, server, longAnswer/2)
	if mark := readQueuedByte(t, client, server); mark != 1 {
		t.Errorf("in a short answer the low-water mark is %d", mark)
	}
	transfer(t, client, server, longAnswer+3*batchSize+1)
	if mark := readQueuedByte(t, client, server); mark == 1 {
		t.Error("in a long answer the low-water mark is 1")
	}
	_, err := client.Write([]byte("the next request"))
	check(t, err)
	if mark := readQueuedByte(t, client, server); mark != 1 {
		t.Errorf("in the next answer the low-water mark is %d", mark)
	}
}

func TestALongAnswerGoesOnAfterAPause(t *testing.T) {
	client, server := connect(t)
	transfer(t, client, server, longAnswer)
	time.AfterFunc(20*maxDelay, func() { _, _ = server.Write([]byte{0}) })
	_, err := client.Read(make([]byte, 1))
	check(t, err)
}

func TestAReadOfALongAnswerEndsAsAPlainOneDoes(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(client, server net.Conn) error
		want error
	}{
		"the server closes": {func(_, server net.Conn) error { return server.Close() }, io.EOF},
		"the client closes": {func(client, _ net.Conn) error { return client.Close() }, net.ErrClosed},
		"the server resets": {func(_, server net.Conn) error {
			return errors.Join(server.(*net.TCPConn).SetLinger(0), server.Close())
		}, unix.ECONNRESET},
		"the deadline passes": {func(client, _ net.Conn) error { return client.SetDeadline(time.Now().Add(20 * maxDelay)) }, os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := connect(t)
			transfer(t, client, server, 2*longAnswer)
			check(t, test.end(client, server))
			if _, err := client.Read(make([]byte, 1)); !errors.Is(err, test.want) {
				t.Errorf("the read ended with %v, want %v", err, test.want)
			}
		})
	}
}
