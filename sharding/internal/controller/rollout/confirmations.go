package rollout

import (
	"context"
	"sync/atomic"
	"time"

	"shardgate.dev/shardgate/sharding/internal/rollout"
)

const (
	// confirmRestFactor keeps the live reads of a large fleet to a small part of the API server's time.
	confirmRestFactor = 4
	maxConfirmRest    = 10 * time.Second
)

// confirmations runs confirmRoots in the background, so that a slow read never delays a pause or an abort.
// Only the reconciler's worker calls its methods.
type confirmations struct {
	confirm func(ctx context.Context, rulesName string) error
	// ended asks for a reconcile. The next poll of a large fleet would find the confirmation too old to act on.
	ended   func(rulesName string)
	byRules map[string]*confirmation
}

type confirmation struct {
	running atomic.Bool
	latest  atomic.Pointer[rollout.Confirmation]
}

// latest returns the last confirmation of a ShardRules that has ended, or the zero value.
func (c *confirmations) latest(rulesName string) rollout.Confirmation {
	if known := c.byRules[rulesName]; known != nil {
		return *known.latest.Load()
	}
	return rollout.Confirmation{}
}

// start begins a confirmation, unless one is running or has only just ended.
func (c *confirmations) start(ctx context.Context, rulesName string) {
	next := c.byRules[rulesName]
	if next == nil {
		next = &confirmation{}
		next.latest.Store(&rollout.Confirmation{})
		c.byRules[rulesName] = next
	}
	last := next.latest.Load()
	rest := min(confirmRestFactor*last.Ended.Sub(last.Began), maxConfirmRest)
	if last.Err != nil {
		rest = idlePoll
	}
	if time.Since(last.Ended) < rest || !next.running.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer c.ended(rulesName)
		defer next.running.Store(false)
		began := time.Now()
		if err := c.confirm(ctx, rulesName); ctx.Err() == nil {
			next.latest.Store(&rollout.Confirmation{Began: began, Ended: time.Now(), Err: err})
		}
	}()
}

func (c *confirmations) forget(rulesName string) { delete(c.byRules, rulesName) }
