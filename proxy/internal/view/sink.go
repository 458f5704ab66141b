package view

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// A slow client is buffered for no further than its socket and maxUnsent, and is closed after maxStall.
const (
	maxUnsent = 64 << 10
	maxStall  = 15 * time.Second
)

func countStall(err error, m *metrics.Metrics) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		m.Exceeded(metrics.SlowWatcher)
	}
	return err
}

// clientWriter gives up on a client that has stopped reading.
type clientWriter struct {
	http.ResponseWriter
	metrics *metrics.Metrics
}

func (w *clientWriter) Write(data []byte) (written int, err error) {
	const step = 1 << 20 // the limit is on stalling, not on the size of a write
	for written < len(data) && err == nil {
		w.extend()
		var n int
		n, err = w.ResponseWriter.Write(data[written:min(written+step, len(data))])
		written += n
	}
	return written, countStall(err, w.metrics)
}

func (w *clientWriter) extend() {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(maxStall))
}

// sink is the client's end of a watch.
type sink interface {
	send(eventType watch.EventType, object []byte) error
	flush() error
	close()
}

// openSink sends the headers of a watch at once, in whichever protocol the client asked for.
// It calls left if a client that cannot cancel its request goes away.
func (s *Server) openSink(w http.ResponseWriter, r *http.Request, codec wire.Codec, left context.CancelCauseFunc) (sink, error) {
	if !websocket.IsWebSocketUpgrade(r) {
		w.WriteHeader(http.StatusOK)
		return &chunkSink{client: clientWriter{w, s.Metrics}, codec: codec}, http.NewResponseController(w).Flush()
	}
	// No ambient credential exists here, so the origin of a page means nothing.
	upgrader := websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }}
	for _, protocol := range websocket.Subprotocols(r) {
		if !strings.HasPrefix(protocol, "base64url.bearer.") {
			upgrader.Subprotocols = append(upgrader.Subprotocols, protocol)
		}
	}
	connection, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return nil, err
	}
	go func() {
		var err error
		for err == nil {
			_, _, err = connection.NextReader()
		}
		left(err)
	}()
	return &socketSink{connection: connection, codec: codec, metrics: s.Metrics}, nil
}

type chunkSink struct {
	client clientWriter
	codec  wire.Codec
	unsent []byte
}

func (c *chunkSink) send(eventType watch.EventType, object []byte) error {
	if c.unsent = c.codec.AppendEvent(c.unsent, eventType, object); len(c.unsent) < maxUnsent {
		return nil
	}
	return c.flush()
}

func (c *chunkSink) flush() error {
	if len(c.unsent) == 0 {
		return nil
	}
	_, err := c.client.Write(c.unsent)
	if c.unsent = c.unsent[:0]; cap(c.unsent) > 4*maxUnsent {
		c.unsent = nil
	}
	if err != nil {
		return err
	}
	return countStall(http.NewResponseController(c.client.ResponseWriter).Flush(), c.client.metrics)
}

// close leaves the server time to write the last chunk.
func (c *chunkSink) close() { c.client.extend() }

type socketSink struct {
	connection *websocket.Conn
	codec      wire.Codec
	metrics    *metrics.Metrics
}

func (c *socketSink) send(eventType watch.EventType, object []byte) error {
	messageType := websocket.BinaryMessage
	if c.codec == wire.JSON {
		messageType = websocket.TextMessage
	}
	_ = c.connection.SetWriteDeadline(time.Now().Add(maxStall))
	return countStall(c.connection.WriteMessage(messageType, c.codec.Unframe(c.codec.AppendEvent(nil, eventType, object))), c.metrics)
}

func (c *socketSink) flush() error { return nil }

func (c *socketSink) close() {
	_ = c.connection.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Now().Add(time.Second))
	_ = c.connection.Close()
}
