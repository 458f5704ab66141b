package view

import (
	"context"
	"sync"
	"sync/atomic"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// allRoots is the zero Ref, which stands for every root in a deliveryGoal.
var allRoots assignments.Ref

// deliveryGoal is what a handover needs from a view. At the least, the client must have been sent all changes to ref.
type deliveryGoal struct {
	ref assignments.Ref
	// catchUp also requires the changes that the API server has and the upstream watch has not brought yet.
	catchUp bool
	// receipt also requires proof that the client has read the changes.
	receipt bool
}

// delivery is one handover's wait for one view. While it is in the view's inbox the store's lock
// guards it. Once the view's stream has taken it, the stream's lock does.
type delivery struct {
	deliveryGoal
	ctx      context.Context // Once this has ended, the delivery can be dropped.
	lagCheck *lagCheck       // nil until one has been started for a goal with catchUp
	// awaitsResume is set once the proxy has ended a response that held everything that the goal requires.
	awaitsResume bool

	hadUnread   atomic.Bool // The client still had events to read when its response ended.
	done        chan struct{}
	overdue     chan struct{} // is closed once the view is overdue
	markOverdue func()
}

func newDelivery(ctx context.Context, goal deliveryGoal) *delivery {
	d := &delivery{deliveryGoal: goal, ctx: ctx, done: make(chan struct{}), overdue: make(chan struct{})}
	d.markOverdue = sync.OnceFunc(func() { close(d.overdue) })
	return d
}

func (d *delivery) finish() { close(d.done) }

// deliverySet has one delivery for each view that a handover waits for. It implements assignments.Delivery.
type deliverySet []*delivery

func (set deliverySet) AwaitUnlessOverdue() (hadUnread bool) {
	for _, d := range set {
		select {
		case <-d.done:
		case <-d.overdue:
		case <-d.ctx.Done():
		}
		hadUnread = hadUnread || d.hadUnread.Load()
	}
	return hadUnread
}

func (set deliverySet) AwaitAll() {
	for _, d := range set {
		select {
		case <-d.done:
		case <-d.ctx.Done():
		}
	}
}
