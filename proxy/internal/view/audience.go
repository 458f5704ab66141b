package view

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/proxy/internal/ledger"
)

// How long children wait for a view of roots that has no connection. The fence waits longer.
const orderPatience = 2 * time.Second

// Changed has every view look again at the objects that link to ref.
func (r *Registry) Changed(ref ledger.Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range r.views {
		if v.phase != void {
			v.dirty[ref] = struct{}{}
			v.poke()
		}
	}
}

// Moved says that what is visible changed with the assignments at this resourceVersion.
func (r *Registry) Moved(version uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := r.floor == 0
	r.revision++
	r.floor = max(r.floor, version)
	if first { // all that an earlier process handed out lies below
		for _, v := range r.views {
			r.noteLost(v)
		}
	}
}

// Told waits until the clients have been told of all changes to ref so far.
func (r *Registry) Told(ctx context.Context, ref ledger.Ref, who ledger.Listeners) {
	patient, cancel := context.WithTimeout(ctx, orderPatience)
	defer cancel()
	await(r.ask(waiter{ref: ref}, func(v *view) context.Context {
		switch {
		case who == ledger.OfRoots && !v.isOfRoots():
			return nil
		case v.phase == connected:
			return ctx
		case who == ledger.Connected || !v.concerns(ref):
			return nil
		case who == ledger.OfRoots:
			return patient
		default:
			return ctx
		}
	}))
}

// CaughtUp waits until no watch lags behind the moment of the call.
func (r *Registry) CaughtUp(ctx context.Context, ref ledger.Ref) time.Time {
	return await(r.ask(waiter{ref: ref, catchUp: true}, func(v *view) context.Context {
		if v.concerns(ref) {
			return ctx
		}
		return nil
	}))
}

// cutAlarm is a handover that must know if what it has told the clients may have been lost.
type cutAlarm struct {
	ref  ledger.Ref
	ring context.CancelFunc
}

// UntilCut returns a context that ends with ctx, or when a watch that has objects of ref loses its connection.
func (r *Registry) UntilCut(ctx context.Context, ref ledger.Ref) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	alarm := &cutAlarm{ref: ref, ring: cancel}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.alarms[alarm] = struct{}{}
	context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.alarms, alarm)
	})
	return ctx
}

func (r *Registry) ringAlarms(v *view) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for alarm := range r.alarms {
		if len(v.state.byRef[alarm.ref]) > 0 {
			alarm.ring()
		}
	}
}

// Rebuilt waits for every watch that cannot be resumed to be replaced.
func (r *Registry) Rebuilt(ctx context.Context) {
	await(r.ask(waiter{}, func(v *view) context.Context {
		if v.phase == void {
			return ctx
		}
		return nil
	}))
}

// Rebuilding says whether Rebuilt would have to wait.
func (r *Registry) Rebuilding() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.views, func(v *view) bool { return v.phase == void })
}

// ask puts a copy of a waiter in each view that counts and for which patience gives a context.
func (r *Registry) ask(template waiter, patience func(*view) context.Context) []*waiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	var waiters []*waiter
	for _, v := range r.views {
		if !v.counts {
			continue
		}
		if ctx := patience(v); ctx != nil {
			if len(v.waiters) == 0 && (v.phase == parked || v.phase == void) {
				r.log.Info("fences stay shut until the operator has opened this watch again", "resource", v.query.resource().String(), "namespace", v.query.Namespace)
			}
			w := template
			w.ctx, w.done = ctx, make(chan time.Time, 1)
			v.waiters, waiters = append(v.waiters, &w), append(waiters, &w)
			v.poke()
		}
	}
	return waiters
}

func await(waiters []*waiter) (latest time.Time) {
	for _, w := range waiters {
		select {
		case arrival := <-w.done:
			if arrival.After(latest) {
				latest = arrival
			}
		case <-w.ctx.Done():
		}
	}
	return latest
}
