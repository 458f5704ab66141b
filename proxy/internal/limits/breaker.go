package limits

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/util/retry"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/rules"
)

// countWithin bounds one read or update of the count, with its retries.
const countWithin = 10 * time.Second

// onConflict spaces the attempts of proxies that update the count at the same moment.
var onConflict = wait.Backoff{Steps: 50, Duration: 5 * time.Millisecond, Jitter: 4}

// Breaker is one proxy's access to the count that all the shard's proxies share. No decision rests on a copy of it.
type Breaker struct {
	rules       string
	leases      coordinationclient.LeaseInterface
	assignments *assignments.Tracker
	metrics     *metrics.Metrics
	log         *slog.Logger
	// turn is held from Reserve until End. Deletes therefore go one at a time,
	// so that one which is about to fail and be released cannot make another trip the breaker.
	turn *semaphore.Weighted

	mu   sync.Mutex // guards seen
	seen observation
}

// NewBreaker returns the breaker of the tracker's shard. The Leases are those of the system namespace.
func NewBreaker(rulesName string, leases coordinationclient.LeaseInterface, tracker *assignments.Tracker, m *metrics.Metrics, log *slog.Logger) *Breaker {
	return &Breaker{rules: rulesName, leases: leases, assignments: tracker, metrics: m, log: log, turn: semaphore.NewWeighted(1)}
}

// Limit returns the limit in force, if the shard has one.
func (b *Breaker) Limit() (limit breaker.Limit, found bool) {
	destructive := inForce(b.assignments).Destructive
	if destructive == nil {
		return limit, false
	}
	return breaker.Limit{Max: int(destructive.Max), Per: destructive.Per.Duration}, true
}

// TrippedError is the answer of a breaker that has tripped.
type TrippedError struct {
	trip         breaker.Trip
	rules, shard string
}

func (e TrippedError) Error() string {
	return fmt.Sprintf("%s. Once the operator is mended, run `shardgate breaker reset %s --shard %s`", e.trip, e.rules, e.shard)
}

// Reservation is a delete's place in the count. It is nil for a write that does not count.
type Reservation struct {
	breaker *Breaker
	// id is empty if the place must not be given back.
	id string
}

// Reserve stores a delete in the count, which must happen before it is sent. The caller must End the reservation.
// Any error refuses the delete. The ID and the time of next are set here.
//
// deletedRoots are those of the object's roots that were found deleted before this call. Unless the shard itself has
// deleted them, it is cleaning up after the user, which does not count and goes on when the breaker has tripped.
func (b *Breaker) Reserve(ctx context.Context, limit breaker.Limit, next breaker.Delete, deletedRoots []rules.RootReference) (*Reservation, error) {
	if len(deletedRoots) > 0 {
		_, state, err := b.read(ctx)
		if err != nil || slices.ContainsFunc(deletedRoots, func(root rules.RootReference) bool { return !state.MayHaveDeleted(root, limit, time.Now()) }) {
			return nil, err
		}
	}
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	var outcome breaker.Outcome
	next.ID = rand.String(10)
	state, err := b.update(ctx, func(state *breaker.State) bool {
		wasTripped := state.Trip != nil
		next.At = time.Now()
		outcome = state.Reserve(next, limit)
		return !wasTripped
	})
	if err == nil && outcome == breaker.Refused {
		err = TrippedError{*state.Trip, b.rules, b.assignments.Shard()}
	}
	switch {
	case err != nil:
		b.turn.Release(1)
		return nil, err
	case outcome == breaker.CountedBefore:
		return &Reservation{breaker: b}, nil
	}
	return &Reservation{breaker: b, id: next.ID}, nil
}

// End lets the next delete go on. It takes this one out of the count if it is known not to have committed.
func (r *Reservation) End(ctx context.Context, mayHaveCommitted bool) {
	if r == nil {
		return
	}
	defer r.breaker.turn.Release(1)
	if mayHaveCommitted || r.id == "" {
		return
	}
	if _, err := r.breaker.update(ctx, func(state *breaker.State) bool { return state.Release(r.id) }); err != nil {
		r.breaker.log.Warn("a delete that failed stays in the breaker's count", "cause", err)
	}
}

// update stores a change of the count by compare-and-swap, unless change returns false. A client that hangs up
// does not cancel it, since the count might then hold a delete that is never sent.
func (b *Breaker) update(ctx context.Context, change func(*breaker.State) bool) (state breaker.State, err error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), countWithin)
	defer cancel()
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(onConflict, lostRace, func() (err error) {
		var lease *coordinationv1.Lease
		if lease, state, err = b.read(ctx); err != nil || !change(&state) {
			return err
		}
		if err := state.Write(lease, b.rules, b.assignments.Shard()); err != nil {
			return err
		}
		if lease.ResourceVersion == "" {
			_, err = b.leases.Create(ctx, lease, metav1.CreateOptions{})
		} else {
			_, err = b.leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
		return err
	})
	b.observe(observation{state: state, err: err, updated: true}, began)
	return state, err
}

// read gets the count live. The Lease is empty if it does not exist, as before the first delete and after a reset.
func (b *Breaker) read(ctx context.Context) (*coordinationv1.Lease, breaker.State, error) {
	ctx, cancel := context.WithTimeout(ctx, countWithin)
	defer cancel()
	name := breaker.LeaseName(b.rules, b.assignments.Shard())
	lease, err := b.leases.Get(ctx, name, metav1.GetOptions{})
	if kinds.IsAbsent(err, name) {
		return &coordinationv1.Lease{}, breaker.State{}, nil
	} else if err != nil {
		return nil, breaker.State{}, err
	}
	state, err := breaker.Read(lease)
	return lease, state, err
}
