package overlay

import (
	"context"
	"net/http"

	"github.com/gorilla/websocket"
)

// serveWebSocketWatch serves a watch to a client such as Java's fabric8, which takes each event as a message.
func (o *Overlay) serveWebSocketWatch(ctx context.Context, w http.ResponseWriter, r *http.Request, req *request) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	messages := &messageWriter{ResponseWriter: w, request: r, onClose: cancel}
	err := o.serveWatch(ctx, messages, req)
	if messages.connection != nil {
		_ = messages.connection.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""))
		_ = messages.connection.Close()
	}
	return err
}

// messageWriter switches protocols when the watch begins, and then sends each write as one message.
type messageWriter struct {
	http.ResponseWriter
	request    *http.Request
	onClose    func()
	connection *websocket.Conn
	err        error
}

func (m *messageWriter) WriteHeader(int) {
	if m.connection, m.err = new(websocket.Upgrader).Upgrade(m.ResponseWriter, m.request, nil); m.err != nil {
		return
	}
	go func() {
		// Only a read notices that the client has left.
		for err := error(nil); err == nil; {
			_, _, err = m.connection.NextReader()
		}
		m.onClose()
	}()
}

func (m *messageWriter) Write(event []byte) (int, error) {
	if m.err != nil {
		return 0, m.err
	}
	return len(event), m.connection.WriteMessage(websocket.TextMessage, event)
}

// FlushError lets an http.ResponseController flush. No message is buffered.
func (m *messageWriter) FlushError() error { return m.err }
