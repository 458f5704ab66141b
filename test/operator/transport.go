package main

import (
	"context"
	"io"
	"net/http"
	"path"
	"time"

	"k8s.io/client-go/transport"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func withRequestLog(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil {
			ctrllog.Log.Info("answered", "code", response.StatusCode, "request", request.Method+" "+request.URL.RequestURI())
		}
		return response, err
	})
}

// withLateSecrets delays every event of a watch of Secrets, and its end. The socket is still read
// at once, so the server cannot tell that the client is behind.
func withLateSecrets(lag time.Duration) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(request)
			if err == nil && path.Base(request.URL.Path) == "secrets" && request.URL.Query().Has("watch") {
				response.Body = newLateBody(request.Context(), response.Body, lag)
			}
			return response, err
		})
	}
}

// chunk is a part of a response. The last one has an error, which may be io.EOF.
type chunk struct {
	data []byte
	err  error
	due  time.Time
}

// lateBody gives its reader each chunk when that is due.
type lateBody struct {
	source  io.Closer
	chunks  chan chunk
	current chunk
	open    context.Context
	cancel  context.CancelFunc
}

func newLateBody(ctx context.Context, source io.ReadCloser, lag time.Duration) *lateBody {
	b := &lateBody{source: source, chunks: make(chan chunk, 4096)}
	b.open, b.cancel = context.WithCancel(ctx)
	go func() {
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = source.Read(buffer)
			select {
			case b.chunks <- chunk{data: append([]byte(nil), buffer[:n]...), err: err, due: time.Now().Add(lag)}:
			case <-b.open.Done():
				return
			}
		}
	}()
	return b
}

func (b *lateBody) Read(into []byte) (int, error) {
	for len(b.current.data) == 0 {
		if b.current.err != nil {
			return 0, b.current.err
		}
		select {
		case b.current = <-b.chunks:
			time.Sleep(time.Until(b.current.due))
		case <-b.open.Done():
			return 0, b.open.Err()
		}
	}
	n := copy(into, b.current.data)
	b.current.data = b.current.data[n:]
	return n, nil
}

func (b *lateBody) Close() error {
	b.cancel()
	return b.source.Close()
}
