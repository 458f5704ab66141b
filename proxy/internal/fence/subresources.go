package fence

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// WithConnections treats exec, attach, port-forward, proxy and any other upgrade as a write to
// the object that lasts as long as the stream. It closes the stream when the shard loses the object.
func (f *Fence) WithConnections(next http.Handler) http.Handler {
	return f.withStream(next, (*write).trackConnection)
}

// WithVisibleParent lets a subresource, such as a Pod's log, be read for as long as the shard sees the object.
func (f *Fence) WithVisibleParent(next http.Handler) http.Handler {
	return f.withStream(next, (*write).trackRead)
}

func (w *write) trackConnection(ctx context.Context, closeStream func()) (*assignments.Request, error) {
	if _, name, _, valid := utilnet.SplitSchemeNamePort(w.name); valid && w.Subresource == "proxy" {
		w.name = name
	}
	in, err := w.resolve(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.decide(ctx, &in); err != nil {
		return nil, err
	}
	return w.track(in, closeStream)
}

func (w *write) trackRead(ctx context.Context, closeStream func()) (*assignments.Request, error) {
	if err := w.findStored(ctx); err != nil {
		return nil, err
	}
	if w.stored == nil { // The parent cannot be read.
		return w.Assignments.BeginUnawaited(w.epoch, nil, closeStream), nil
	}
	roots, err := w.graph.Roots(ctx, w.stored.Links)
	if err != nil {
		return nil, err
	}
	// The stream is tracked first, so a loss of the object either fails the check below or closes the stream.
	stream := w.Assignments.BeginUnawaited(w.epoch, roots, closeStream)
	sight, err := w.graph.Look(ctx, w.stored.Subject, time.Now())
	if err == nil && !sight.Visible {
		err = w.NotFound(w.name, fmt.Sprintf("it is not in shard %q", stream.Shard))
	}
	if err != nil {
		stream.End()
		return nil, err
	}
	return stream, nil
}

// withStream passes on the requests that track allows, and gives track a function that ends the response.
func (f *Fence) withStream(next http.Handler, track func(*write, context.Context, func()) (*assignments.Request, error)) http.Handler {
	return http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		closeStream := func() {
			cancel()
			// A client that has stopped reading must not hold the drain up.
			_ = http.NewResponseController(response).SetWriteDeadline(time.Now().Add(time.Second))
		}
		var stream *assignments.Request
		w, err := f.newWrite(r)
		if err == nil {
			stream, err = track(w, r.Context(), closeStream)
		}
		if err != nil {
			apirequest.WriteError(response, f.errorForCaller(r.Context(), err))
			return
		}
		defer stream.End()
		next.ServeHTTP(closingHijacker{response, ctx}, r.WithContext(ctx))
	})
}

// closingHijacker closes the client's side of an upgraded stream when ctx ends. ReverseProxy closes only
// the server's side, and if that has ended cleanly, it waits for as long as the client keeps its own open.
type closingHijacker struct {
	http.ResponseWriter
	ctx context.Context
}

func (h closingHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err == nil {
		context.AfterFunc(h.ctx, func() { _ = conn.Close() })
	}
	return conn, buffered, err
}

func (h closingHijacker) Unwrap() http.ResponseWriter { return h.ResponseWriter }
