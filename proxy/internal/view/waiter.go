package view

import (
	"context"
	"sync"
	"sync/atomic"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// everything stands for all roots in a request.
var everything assignments.Ref

// request is what a handover wants of a view. At the least, the client must have been sent all changes to ref.
type request struct {
	ref assignments.Ref
	// catchUp adds the changes that the API server has and the watch has yet to bring.
	catchUp bool
	// receipt adds that the client must have read them.
	receipt bool
}

// waiter is a request to one view. It belongs to the view's stream while there is one, and else to the registry.
type waiter struct {
	request
	ctx   context.Context // a waiter whose context has ended can be dropped
	probe *probe          // nil until one has been started for a request that must catch up
	// sent is set once the proxy has ended a response that held all that the waiter waits for.
	sent bool

	hadMore atomic.Bool // the client had something left to read
	done    chan struct{}
	excused chan struct{} // closed once the view is overdue
	excuse  func()
}

func newWaiter(ctx context.Context, wanted request) *waiter {
	w := &waiter{request: wanted, ctx: ctx, done: make(chan struct{}), excused: make(chan struct{})}
	w.excuse = sync.OnceFunc(func() { close(w.excused) })
	return w
}

func (w *waiter) finish() { close(w.done) }

// delivery is one request to all the views that it concerns. It implements ledger.Delivery.
type delivery []*waiter

func (d delivery) AwaitPrompt() (hadMore bool) {
	for _, w := range d {
		select {
		case <-w.done:
		case <-w.excused:
		case <-w.ctx.Done():
		}
		hadMore = hadMore || w.hadMore.Load()
	}
	return hadMore
}

func (d delivery) AwaitAll() {
	for _, w := range d {
		select {
		case <-w.done:
		case <-w.ctx.Done():
		}
	}
}
