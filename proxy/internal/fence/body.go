package fence

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/metrics"
)

// Bodies are held in memory from before the fence until they are answered. Large bodies, small ones
// and those of leader leases each have room of their own, so that none waits behind another sort.
const (
	smallBody = 64 << 10
	largeRoom = 3 * apirequest.MaxBody
	smallRoom = 64 * smallBody
	leaseRoom = 16 * smallBody

	// waitForRoom is how long a write may wait for others to end.
	waitForRoom = 30 * time.Second
	// transferWithin keeps a client that stalls, in its body or in reading the answer, from holding room for ever.
	transferWithin = 15 * time.Second
)

var errBodyTooLarge = apirequest.TooLarge(fmt.Sprintf("the limit is %d MiB", apirequest.MaxBody>>20))

type bodyKey struct{}

// bodyOf returns what WithBodies has read of a request.
func bodyOf(r *http.Request) []byte {
	body, _ := r.Context().Value(bodyKey{}).([]byte)
	return body
}

// WithBodies reads the body of each write, within the limits on its size and on all bodies in flight.
// It must come before RoundTrip.
func (f *Fence) WithBodies(next http.Handler) http.Handler {
	large, small, lease := semaphore.NewWeighted(largeRoom), semaphore.NewWeighted(smallRoom), semaphore.NewWeighted(leaseRoom)
	return http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		reader := bodyReader{request: r, connection: http.NewResponseController(response), small: small, large: large}
		if c := apirequest.From(r.Context()); leases.IsLeader(f.Assignments.Configuration(), c.GroupResource(), c.Name) || c.GroupResource() == leases.Resource && c.Name == "" {
			reader.small = lease
		}
		defer reader.release()
		body, err := reader.read()
		if err != nil {
			if apierrors.IsTooManyRequests(err) {
				f.Metrics.Exceeded(metrics.BodiesInFlight)
			}
			reader.discardRest()
			apirequest.WriteError(response, f.conclude(r.Context(), err))
			return
		}
		next.ServeHTTP(promptWriter{response}, r.WithContext(context.WithValue(r.Context(), bodyKey{}, body)))
	})
}

// bodyReader reads one body, and holds the room that it takes.
type bodyReader struct {
	request      *http.Request
	connection   *http.ResponseController
	small, large *semaphore.Weighted
	releases     []func()
}

func (b *bodyReader) read() ([]byte, error) {
	switch size := b.request.ContentLength; {
	case size == 0:
		return nil, nil
	case size > apirequest.MaxBody:
		return nil, errBodyTooLarge
	case size > smallBody:
		return b.readUpTo(size, b.large, nil)
	case size > 0:
		return b.readUpTo(size, b.small, nil)
	}
	// A chunked body counts as small until it turns out not to be.
	body, err := b.readUpTo(smallBody, b.small, nil)
	if len(body) > smallBody {
		body, err = b.readUpTo(apirequest.MaxBody, b.large, body)
	}
	if len(body) > apirequest.MaxBody {
		return nil, errBodyTooLarge
	}
	return body, err
}

// readUpTo takes room for size bytes and reads on from start. It returns one byte more if the body is longer.
func (b *bodyReader) readUpTo(size int64, room *semaphore.Weighted, start []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(b.request.Context(), waitForRoom)
	defer cancel()
	if room.Acquire(ctx, size) != nil {
		return nil, apierrors.NewTooManyRequests("shardgate: too many request bodies are in flight", 1)
	}
	b.releases = append(b.releases, func() { room.Release(size) })

	_ = b.connection.SetReadDeadline(time.Now().Add(transferWithin)) // it fails only on a closed connection
	body := append(make([]byte, 0, size+1), start...)
	for len(body) < cap(body) {
		n, err := b.request.Body.Read(body[len(body):cap(body)])
		if body = body[:len(body)+n]; err == io.EOF {
			break
		} else if err != nil {
			return nil, apierrors.NewBadRequest("shardgate: reading the request: " + err.Error())
		}
	}
	_ = b.connection.SetReadDeadline(time.Time{})
	return body, nil
}

// discardRest lets a client finish sending, since many look for the answer only then.
func (b *bodyReader) discardRest() {
	b.release()
	_ = b.connection.SetReadDeadline(time.Now().Add(transferWithin))
	_, _ = io.Copy(io.Discard, b.request.Body)
}

func (b *bodyReader) release() {
	for _, release := range b.releases {
		release()
	}
	b.releases = nil
}

// promptWriter gives up on a client that does not read its answer.
type promptWriter struct{ http.ResponseWriter }

func (w promptWriter) Write(data []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(transferWithin))
	return w.ResponseWriter.Write(data)
}

func (w promptWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
