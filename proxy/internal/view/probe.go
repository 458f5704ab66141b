package view

import (
	"context"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/ledger"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// A silent watch may be idle or stuck, and the API server cannot be asked which. So a probe opens a second
// watch at the stream's position: whatever it is sent before the server ends it, the stream has yet to bring.
type probe struct {
	ended  bool
	latest uint64 // the version that the stream must reach
}

const (
	probeLength = time.Second // the shortest that the API server offers
	// Each probe in flight puts the next off by this much, so that a large move shares a few.
	probeSpacing = 60 * time.Millisecond
)

type probes struct {
	inFlight  int
	lastStart time.Time
	next      *probe // not yet sent, so new waiters can still share it
}

func (s *stream) pursueProbes(ctx context.Context) {
	for _, w := range s.waiting {
		if !w.catchUp || w.probe != nil {
			continue
		}
		if s.arrivals == nil {
			s.arrivals = map[ledger.Ref]arrival{}
		}
		s.arrivals[w.ref] = arrival{}
		if s.probes.next == nil {
			next := &probe{}
			s.probes.next = next
			s.probes.lastStart = s.probes.lastStart.Add(time.Duration(s.probes.inFlight) * probeSpacing)
			if now := time.Now(); s.probes.lastStart.Before(now) {
				s.probes.lastStart = now
			}
			s.probes.inFlight++
			delay := time.Until(s.probes.lastStart)
			s.workers.Go(func() { s.probe(ctx, next, delay) })
		}
		w.probe = s.probes.next
	}
}

func (s *stream) probe(ctx context.Context, p *probe, delay time.Duration) {
	pause.For(ctx, delay)
	s.mu.Lock()
	s.probes.next = nil
	from := strconv.FormatUint(s.view.state.position, 10)
	s.mu.Unlock()

	var latest uint64
	for ctx.Err() == nil {
		err := s.sideWatch(ctx, s.view.query, from, probeLength, func(event *wire.Event, _ bool) bool {
			latest = max(latest, resourceversion.Parse(event.Meta.ResourceVersion))
			return true
		})
		if err == nil {
			break
		}
		if apierrors.IsResourceExpired(err) && from != anyVersion {
			from = anyVersion // the position is that of an old object: the newest that exists is the next best mark
			continue
		}
		s.retryLater(ctx, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.ended, p.latest = ctx.Err() == nil, latest
	s.probes.inFlight--
	s.view.poke()
}
