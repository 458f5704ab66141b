package fence

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// WithConnections fences exec, attach, port-forward, proxy and any other upgrade as a write to the object
// that lasts as long as the stream, and closes the stream when the shard loses the object.
func (f *Fence) WithConnections(next http.Handler) http.Handler {
	return f.withAccess(next, func(ctx context.Context, w *write, stored *storedObject, closeStream func()) (*assignments.Request, error) {
		return w.admit(ctx, stored, nil, closeStream)
	})
}

// WithVisibleParent lets a subresource be read, a log say, while the shard sees the object.
func (f *Fence) WithVisibleParent(next http.Handler) http.Handler {
	return f.withAccess(next, func(ctx context.Context, w *write, stored *storedObject, closeStream func()) (*assignments.Request, error) {
		if stored == nil {
			return w.Assignments.BeginUnawaited(w.epoch, nil, closeStream), nil
		}
		roots, err := w.graph.Roots(ctx, stored.Links)
		if err != nil {
			return nil, err
		}
		ticket := w.Assignments.BeginUnawaited(w.epoch, roots, closeStream) // before the look, so that no loss falls between
		sight, err := w.graph.Look(ctx, stored.Subject, time.Now())
		if err == nil && !sight.Visible {
			err = w.NotFound(w.name, fmt.Sprintf("it is not in shard %q", ticket.Shard))
		}
		if err != nil {
			ticket.End()
			return nil, err
		}
		return ticket, nil
	})
}

type admission func(ctx context.Context, w *write, stored *storedObject, closeStream func()) (*assignments.Request, error)

func (f *Fence) withAccess(next http.Handler, admit admission) http.Handler {
	return http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		ticket, err := f.access(r, admit, func() {
			cancel()
			// A client that has stopped reading must not hold the drain up.
			_ = http.NewResponseController(response).SetWriteDeadline(time.Now().Add(time.Second))
		})
		if err != nil {
			apirequest.WriteError(response, f.conclude(r.Context(), err))
			return
		}
		defer ticket.End()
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

func (f *Fence) access(r *http.Request, admit admission, closeStream func()) (*assignments.Request, error) {
	w, err := f.newWrite(r)
	if err != nil {
		return nil, err
	}
	if _, name, _, valid := utilnet.SplitSchemeNamePort(w.name); valid && w.Subresource == "proxy" {
		w.name = name
	}
	stored, err := w.stored(r.Context())
	switch {
	case errors.Is(err, errUnreadable):
	case err != nil:
		return nil, err
	case stored == nil:
		return nil, apierrors.NewNotFound(w.GroupResource(), w.name)
	}
	return admit(r.Context(), w, stored, closeStream)
}
