package assignments

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/proxylease"
)

const (
	// PreciousFor is how long after a unit's delivery every attempt on a precious object is refused.
	// Precious objects are those whose data cannot be made again: Secrets and volume claims.
	PreciousFor = time.Minute
	// repeatsRefusedFor is how long after the first attempt on a precious object further attempts are refused too.
	// An operator may repeat a write on conflict without deciding it again, as client-go's RetryOnConflict does.
	repeatsRefusedFor = 5 * time.Second
	// awaitDeliveryFor is how long after the fence opens an attempt waits for the unit's delivery before it is refused.
	awaitDeliveryFor = 3 * time.Second
)

// Object names one object.
type Object struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// Reported names the object as the proxy's report does.
func (o Object) Reported() proxylease.Object {
	return proxylease.Object{Group: o.Resource.Group, Resource: o.Resource.Resource, Namespace: o.Namespace, Name: o.Name}
}

// Guard protects the objects that a unit had while its operator could see only half of it. The operator may have
// decided then to destroy one, and that write can arrive at any later time. So the first such attempt on each
// object is refused however late it comes. The operator then decides again, with the whole unit in its cache.
type Guard struct {
	deliveredCh chan struct{} // closed when delivered is set

	mu        sync.Mutex           // guards the fields below
	opened    time.Time            // when the fence opened, or zero
	delivered time.Time            // when the operator had read the whole unit, or zero
	refused   map[Object]time.Time // when the first attempt after the delivery was refused
	created   sets.Set[Object]     // the objects that were created after the fence opened
}

func newGuard() *Guard {
	return &Guard{deliveredCh: make(chan struct{}), refused: map[Object]time.Time{}, created: sets.New[Object]()}
}

func (g *Guard) noteOpened() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = time.Now()
}

func (g *Guard) noteDelivered() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.delivered = time.Now()
	close(g.deliveredCh)
}

// Age is how long ago the fence opened. The guard covers the objects that are older than that.
func (g *Guard) Age() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened.IsZero() {
		return 0
	}
	return time.Since(g.opened)
}

// NoteCreated records that an object did not exist at some time after the fence opened, so the guard does not cover it.
func (g *Guard) NoteCreated(object Object) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.created.Insert(object)
}

// Allows says whether an object may be destroyed. If it says no, the object may still be too new for the guard to cover.
func (g *Guard) Allows(object Object, precious bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, refused := g.refused[object]
	return g.created.Has(object) || refused && g.refusesFor(object, precious) == 0
}

// Refuse records an attempt that is about to be refused. Only an attempt that is answered after the unit's delivery
// counts as the first. Each refusal doubles the operator's back-off, so an early attempt waits briefly for the delivery.
// refusesFor is the least time for which a retry would be refused too.
func (g *Guard) Refuse(ctx context.Context, object Object, precious bool) (counted bool, refusesFor time.Duration) {
	select {
	case <-g.deliveredCh:
	case <-ctx.Done():
	case <-time.After(awaitDeliveryFor - g.Age()):
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.delivered.IsZero() && precious:
		return false, PreciousFor
	case g.delivered.IsZero():
		return false, awaitDeliveryFor
	}
	if _, known := g.refused[object]; !known {
		g.refused[object] = time.Now()
	}
	return true, g.refusesFor(object, precious)
}

// refusesFor says how much longer attempts on an object are refused, once the first one has been.
func (g *Guard) refusesFor(object Object, precious bool) time.Duration {
	if !precious {
		return 0
	}
	return max(0, PreciousFor-time.Since(g.delivered), repeatsRefusedFor-time.Since(g.refused[object]))
}
