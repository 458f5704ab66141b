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
	// A slow client gets no more buffer than its socket and maxUnsent. Its connection is closed once a write has blocked for maxStall.
	maxUnsent = 64 << 10
	maxStall  = 15 * time.Second
)

func countStall(err error, m *metrics.Metrics) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		m.Exceeded(metrics.SlowWatcher)
	}
	return err
}

// clientWriter is a ResponseWriter whose writes fail once the client has stopped reading for maxStall.
type clientWriter struct {
	http.ResponseWriter
	metrics *metrics.Metrics
}

func (w *clientWriter) Write(data []byte) (written int, err error) {
	const step = 1 << 20 // Each step gets its own deadline, because the limit is on stalling and not on size.
	for written < len(data) && err == nil {
		w.extendDeadline()
		var n int
		n, err = w.ResponseWriter.Write(data[written:min(written+step, len(data))])
		written += n
	}
	return written, countStall(err, w.metrics)
}

func (w *clientWriter) extendDeadline() {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(maxStall))
}

// eventWriter writes the events of a watch to the client, as a chunked response or as WebSocket messages.
type eventWriter interface {
	send(eventType watch.EventType, object []byte) error
	flush() error
	close()
}

// openEventWriter sends the headers of a watch at once, in the protocol that the client asked for.
// It calls onClose when a WebSocket client goes away, because that does not cancel the request's context.
func (s *Server) openEventWriter(w http.ResponseWriter, r *http.Request, codec wire.Codec, onClose context.CancelCauseFunc) (eventWriter, error) {
	if !websocket.IsWebSocketUpgrade(r) {
		w.WriteHeader(http.StatusOK)
		return &chunkedWriter{client: clientWriter{w, s.Metrics}, codec: codec}, http.NewResponseController(w).Flush()
	}
	// The proxy accepts no cookie or other credential that a browser adds by itself, so the origin needs no check.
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
		onClose(err)
	}()
	return &websocketWriter{connection: connection, codec: codec, metrics: s.Metrics}, nil
}

type chunkedWriter struct {
	client clientWriter
	codec  wire.Codec
	unsent []byte
}

func (c *chunkedWriter) send(eventType watch.EventType, object []byte) error {
	if c.unsent = c.codec.AppendEvent(c.unsent, eventType, object); len(c.unsent) < maxUnsent {
		return nil
	}
	return c.flush()
}

func (c *chunkedWriter) flush() error {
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
func (c *chunkedWriter) close() { c.client.extendDeadline() }

type websocketWriter struct {
	connection *websocket.Conn
	codec      wire.Codec
	metrics    *metrics.Metrics
}

func (c *websocketWriter) send(eventType watch.EventType, object []byte) error {
	messageType := websocket.BinaryMessage
	if c.codec == wire.JSON {
		messageType = websocket.TextMessage
	}
	_ = c.connection.SetWriteDeadline(time.Now().Add(maxStall))
	return countStall(c.connection.WriteMessage(messageType, c.codec.Unframe(c.codec.AppendEvent(nil, eventType, object))), c.metrics)
}

func (c *websocketWriter) flush() error { return nil }

func (c *websocketWriter) close() {
	_ = c.connection.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Now().Add(time.Second))
	_ = c.connection.Close()
}
