package assignments

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// PreciousFor is how long after the delivery every attempt on a precious object is refused.
	PreciousFor = time.Minute
	// However late the first attempt on a precious object comes, those that follow this soon are refused too.
	// An operator may repeat a write on conflict without deciding it again, as client-go's RetryOnConflict does.
	repeatsWithin = 5 * time.Second
	// An attempt that comes this soon after the fence has opened waits for the delivery to end.
	holdFor = 3 * time.Second
)

// Object names one object of a unit.
type Object struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// Guard protects the objects that a unit had while its operator could see only half of it. The operator may have
// decided then to destroy one, and that write can arrive at any later time. So the first such attempt on each
// object is refused however late it comes: the retry is decided anew, on the whole unit.
type Guard struct {
	delivery chan struct{} // closed when delivered is set

	mu        sync.Mutex           // guards all below
	opened    time.Time            // when the fence opened, or zero
	delivered time.Time            // when the operator had the whole unit, or zero
	refused   map[Object]time.Time // when the first attempt after that was refused
	created   sets.Set[Object]
}

func newGuard() *Guard {
	return &Guard{delivery: make(chan struct{}), refused: map[Object]time.Time{}, created: sets.New[Object]()}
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
	close(g.delivery)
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

// NoteCreated says that there was no such object at some time since the fence opened.
func (g *Guard) NoteCreated(object Object) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.created.Insert(object)
}

// Allows says whether the guard is known to have no objection to destroying an object.
func (g *Guard) Allows(object Object, precious bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, refused := g.refused[object]
	return g.created.Has(object) || refused && g.refusesFor(object, precious) == 0
}

// Refuse records an attempt that is about to be refused. Only one that is answered after the delivery counts
// as the first. Each refusal doubles the operator's back-off, so an early attempt is kept waiting a moment for that.
// It says for how long, at the least, a retry would be refused too.
func (g *Guard) Refuse(ctx context.Context, object Object, precious bool) (counted bool, refusesFor time.Duration) {
	select {
	case <-g.delivery:
	case <-ctx.Done():
	case <-time.After(holdFor - g.Age()):
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.delivered.IsZero() && precious:
		return false, PreciousFor
	case g.delivered.IsZero():
		return false, holdFor
	}
	if _, known := g.refused[object]; !known {
		g.refused[object] = time.Now()
	}
	return true, g.refusesFor(object, precious)
}

// refusesFor says how much longer an object is kept whose first attempt has been refused.
func (g *Guard) refusesFor(object Object, precious bool) time.Duration {
	if !precious {
		return 0
	}
	return max(0, PreciousFor-time.Since(g.delivered), repeatsWithin-time.Since(g.refused[object]))
}
