// Package limits applies the limits that the rules give a shard. Pacer delays writes, and Breaker counts destructive ones.
// The fence says which writes they apply to.
package limits

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/rules"
)

// inForce returns the shard's limits, of which there are none until the proxy has a configuration.
func inForce(tracker *assignments.Tracker) rules.ShardLimits {
	if config := tracker.Configuration(); config != nil {
		return config.Limits[tracker.Shard()]
	}
	return rules.ShardLimits{}
}

// Pacer holds one proxy's writes to writesPerSecond, after a burst of one second's worth.
type Pacer struct {
	assignments *assignments.Tracker
	metrics     *metrics.Metrics
	// queue admits one write at a time to the bucket, in order of arrival. Since the others have reserved nothing
	// there, a new limit applies to them at once, and one whose client gives up has cost nothing.
	queue  *semaphore.Weighted
	bucket *rate.Limiter // nil until there is a limit; guarded by queue
}

// NewPacer returns a Pacer that follows the configuration in force.
func NewPacer(tracker *assignments.Tracker, m *metrics.Metrics) *Pacer {
	return &Pacer{assignments: tracker, metrics: m, queue: semaphore.NewWeighted(1)}
}

// Wait returns when a write may go on, and says whether it had to wait. It fails only if ctx ends.
func (p *Pacer) Wait(ctx context.Context) (waited bool, err error) {
	if inForce(p.assignments).WritesPerSecond == nil {
		return false, nil
	}
	if !p.queue.TryAcquire(1) {
		waited = true
		p.metrics.DelayedWrites.Inc()
		if err := p.queue.Acquire(ctx, 1); err != nil {
			return true, err
		}
	}
	defer p.queue.Release(1)
	delay := p.reserve()
	if delay == 0 {
		return waited, nil
	}
	if !waited {
		p.metrics.DelayedWrites.Inc()
	}
	pause.For(ctx, delay)
	return true, ctx.Err()
}

// reserve takes a token, and returns how long it is until that is due.
func (p *Pacer) reserve() time.Duration {
	limit := inForce(p.assignments).WritesPerSecond
	if limit == nil {
		return 0
	}
	if perSecond := int(*limit); p.bucket == nil || p.bucket.Burst() != perSecond {
		p.bucket = rate.NewLimiter(rate.Limit(perSecond), perSecond)
	}
	return p.bucket.Reserve().Delay()
}
