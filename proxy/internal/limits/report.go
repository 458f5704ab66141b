package limits

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/proxylease"
)

// updateErrorKept is how long a failed update stays in the report although reads succeed, which says nothing about updates.
const updateErrorKept = time.Minute

// observation is the count as the proxy last saw it. It serves the report and the metrics, and decides nothing.
type observation struct {
	state breaker.State
	err   error
	// updated says that it comes from an update, and not just a read.
	updated bool
	at      time.Time
}

// Follow reads the count for as long as ctx lasts, so that the report shows a reset, and a trip by another proxy.
func (b *Breaker) Follow(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		began := time.Now()
		if _, limited := b.Limit(); limited {
			_, state, err := b.read(ctx)
			b.observe(observation{state: state, err: err}, began)
		}
	}, proxylease.RenewEvery)
}

// observe keeps the result of a read or an update that began at the given time.
func (b *Breaker) observe(next observation, began time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	last := b.seen
	switch next.at = time.Now(); {
	case !next.updated && began.Before(last.at): // An update has overtaken this read.
		return
	case next.err != nil: // A breaker does not stop being tripped because it cannot be read.
		next.state = last.state
	case !next.updated && last.updated && last.err != nil && time.Since(last.at) < updateErrorKept:
		next.err, next.updated, next.at = last.err, true, last.at
	}
	b.seen = next

	switch tripped, wasTripped := next.state.Trip != nil, last.state.Trip != nil; {
	case tripped && !wasTripped:
		b.log.Error("destructive writes are refused until the breaker is reset", "cause", next.state.Trip.String())
	case !tripped && wasTripped:
		b.log.Info("the breaker has been reset")
	case next.err != nil && last.err == nil:
		b.log.Warn("destructive writes are refused while the breaker cannot count them", "cause", next.err)
	case !last.at.IsZero() && (next.err == nil) == (last.err == nil):
		return
	}
	b.assignments.NotifyReportChanged()
}

// Report returns the breaker's part of the proxy's report, and sets its metrics to match.
// It is nil if the shard has no breaker, or if that has not been read yet.
func (b *Breaker) Report() *proxylease.Breaker {
	limit, limited := b.Limit()
	b.mu.Lock()
	defer b.mu.Unlock()
	if !limited || b.seen.at.IsZero() {
		b.seen = observation{}
		b.metrics.BreakerTripped.Set(0)
		b.metrics.BreakerDeletes.Set(0)
		return nil
	}
	report := &proxylease.Breaker{Trip: b.seen.state.Trip, Count: b.seen.state.Count(limit, time.Now())}
	if b.seen.err != nil {
		report.Error = b.seen.err.Error()
	}
	tripped := 0.0
	if report.Trip != nil {
		tripped = 1
	}
	b.metrics.BreakerTripped.Set(tripped)
	b.metrics.BreakerDeletes.Set(float64(report.Count))
	return report
}
