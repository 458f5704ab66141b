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

// A body is held in memory until its write has been answered. Large bodies, small ones and those of
// leader leases each have a budget of their own, in bytes, so that one sort never waits behind another.
const (
	smallBody   = 64 << 10
	largeBudget = 3 * apirequest.MaxBody
	smallBudget = 64 * smallBody
	leaseBudget = 16 * smallBody

	// waitForBudget is how long a write may wait for others to end.
	waitForBudget = 30 * time.Second
	// transferWithin keeps a client that stalls, in sending its body or in reading the answer, from using the budget for ever.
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
func (f *Fence) WithBodies(next http.Handler) http.Handler {
	large, small, lease := semaphore.NewWeighted(largeBudget), semaphore.NewWeighted(smallBudget), semaphore.NewWeighted(leaseBudget)
	return http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		reader := bodyReader{request: r, connection: http.NewResponseController(response), small: small, large: large}
		info := apirequest.From(r.Context())
		mayCreateLease := info.GroupResource() == leases.Resource && info.Name == "" // The name is in the body, which is yet to be read.
		if mayCreateLease || leases.IsLeader(f.Assignments.Configuration(), info.GroupResource(), info.Name) {
			reader.small = lease
		}
		defer reader.release()
		body, err := reader.read()
		if err != nil {
			if apierrors.IsTooManyRequests(err) {
				f.Metrics.Exceeded(metrics.BodiesInFlight)
			}
			reader.discardRest()
			apirequest.WriteError(response, f.errorForCaller(r.Context(), err))
			return
		}
		next.ServeHTTP(deadlineWriter{response}, r.WithContext(context.WithValue(r.Context(), bodyKey{}, body)))
	})
}

// bodyReader reads one body, and holds its share of a budget until release.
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

// readUpTo takes size bytes from a budget, and appends the rest of the body to start.
// It returns one byte more than size if the body is longer.
func (b *bodyReader) readUpTo(size int64, budget *semaphore.Weighted, start []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(b.request.Context(), waitForBudget)
	defer cancel()
	if budget.Acquire(ctx, size) != nil {
		return nil, apierrors.NewTooManyRequests("shardgate: too many request bodies are in flight", 1)
	}
	b.releases = append(b.releases, func() { budget.Release(size) })

	_ = b.connection.SetReadDeadline(time.Now().Add(transferWithin)) // This fails only on a closed connection.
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

// discardRest lets a client finish sending, since many clients read the answer only after that.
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

// deadlineWriter gives up on a client that does not read its answer.
type deadlineWriter struct{ http.ResponseWriter }

func (w deadlineWriter) Write(data []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(transferWithin))
	return w.ResponseWriter.Write(data)
}

func (w deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
