package view

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/proxy/internal/ledger"
)

// moves is the part of a stream that brings changes of ownership to its client.
type moves struct {
	waiting  []*pending
	arrivals map[ledger.Ref]arrival // for the roots that wait for the stream to catch up
	fetching *fetch
	probes   probes
	steady   bool
}

// arrival is the last event that must settle before a root's fence opens.
type arrival struct {
	at time.Time
	// lagging is set once the stream is known to be behind. Until then a mere change is taken for fresh news.
	lagging bool
}

// pending is a waiter that a stream has taken.
type pending struct {
	*waiter
	probe *probe // nil until one has been started for a waiter that needs it
}

// busy says whether an upstream event could be what a move is waiting for.
func (s *stream) busy() bool {
	return len(s.waiting) > 0 || s.fetching != nil || !s.steady && !s.initial || len(s.view.state.owed) > 0
}

func (s *stream) unanswered() []*waiter {
	waiters := make([]*waiter, len(s.waiting))
	for i, w := range s.waiting {
		waiters[i] = w.waiter
	}
	return waiters
}

func (s *stream) noteArrival(eventType watch.EventType, chain []ledger.Ref) {
	for _, ref := range chain {
		if last, awaited := s.arrivals[ref]; awaited && (last.lagging || eventType != watch.Modified) {
			s.arrivals[ref] = arrival{at: time.Now(), lagging: last.lagging}
		}
	}
}

func (s *stream) attend(ctx context.Context) {
	for {
		s.mu.Lock()
		err := s.step(ctx)
		s.mu.Unlock()
		if err != nil {
			s.interrupt(err)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.view.wake:
		}
	}
}

func (s *stream) step(ctx context.Context) error {
	if s.initial || ctx.Err() != nil {
		return nil
	}
	dirty, waiters, wantsSteady := s.Registry.takeInbox(s.view)
	for _, w := range waiters {
		s.waiting = append(s.waiting, &pending{waiter: w})
	}
	if err := s.reconsider(ctx, dirty); err != nil {
		return err
	}
	s.pursueFetch(ctx)
	s.pursueProbes(ctx)
	if err := s.flush(); err != nil {
		return err
	}
	s.answer()
	if s.steady = s.steady && !wantsSteady; !s.steady && len(s.view.state.owed) == 0 {
		s.steady = true
		s.Registry.steady(s.view)
	}
	return nil
}

func (s *stream) reconsider(ctx context.Context, dirty map[ledger.Ref]struct{}) error {
	v := s.view
	v.mu.Lock()
	for ref := range dirty {
		v.state.question(ref)
	}
	v.mu.Unlock()
	for _, e := range slices.Collect(maps.Keys(v.state.suspect)) {
		sight, err := s.look(ctx, v.subject(e), time.Time{})
		if err != nil {
			return err
		}
		v.mu.Lock()
		v.state.reconsider(e, sight)
		v.mu.Unlock()
	}
	return nil
}

// answer lets go the waiters whose root the client has been told all about.
func (s *stream) answer() {
	state := s.view.state
	s.waiting = slices.DeleteFunc(s.waiting, func(w *pending) bool {
		behind := w.catchUp && (w.probe == nil || !w.probe.ended || state.position < w.probe.latest)
		if behind && w.probe != nil && w.probe.ended {
			s.arrivals[w.ref] = arrival{at: s.arrivals[w.ref].at, lagging: true}
		}
		if w.ctx.Err() == nil && (behind || state.owing[w.ref] > 0) {
			return false
		}
		w.done <- s.arrivals[w.ref].at
		return true
	})
	if len(s.waiting) == 0 {
		s.arrivals = nil
	}
}
