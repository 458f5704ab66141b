package view

import (
	"context"
	"maps"
	"slices"
	"time"

	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// A watch that starts with the present objects, and marks no end to them, is taken to have brought them all after this pause.
const replayPausesWithin = time.Second

// moves is the part of a stream that brings changes of ownership to its client.
type moves struct {
	waiting  []*waiter
	fetching *fetch
	probes   probes
	receipts receipts
	steady   bool
	// due is when step must run again even if nothing happens. It is zero if there is no such time.
	due time.Time
}

// busy says whether an upstream event could be what a move is waiting for.
func (s *stream) busy() bool {
	return len(s.waiting) > 0 || s.fetching != nil || !s.steady && !s.initial || len(s.view.state.owed) > 0
}

func (s *stream) attend(ctx context.Context) {
	for {
		s.mu.Lock()
		s.due = time.Time{}
		err := s.step(ctx)
		var due <-chan time.Time
		if !s.due.IsZero() {
			due = time.After(time.Until(s.due))
		}
		s.mu.Unlock()
		if err != nil {
			s.interrupt(err)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.view.wake:
		case <-due:
		}
	}
}

// hasPassed says whether a time has come. If it has not, step runs again when it does.
func (s *stream) hasPassed(when time.Time) bool {
	passed := !time.Now().Before(when)
	if !passed && (s.due.IsZero() || when.Before(s.due)) {
		s.due = when
	}
	return passed
}

func (s *stream) step(ctx context.Context) error {
	if s.initial || ctx.Err() != nil {
		return nil
	}
	dirty, waiters, wantsSteady := s.Registry.takeInbox(s.view)
	s.waiting = append(s.waiting, waiters...)
	if err := s.reconsider(ctx, dirty); err != nil {
		return err
	}
	s.pursueFetch(ctx)
	s.pursueProbes(ctx)
	if err := s.flush(); err != nil {
		return err
	}
	if !s.hasPassed(s.replayed.Add(replayPausesWithin)) { // The view lacks objects yet, and to end the watch would lose them.
		return nil
	}
	s.answer()
	if s.steady = s.steady && !wantsSteady; !s.steady && len(s.view.state.owed) == 0 {
		s.steady = true
		s.Registry.steady(s.view)
	}
	return s.pursueReceipt()
}

func (s *stream) reconsider(ctx context.Context, dirty map[assignments.Ref]struct{}) error {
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

// answer lets go the waiters that this watch has nothing more to do for.
func (s *stream) answer() {
	s.waiting = slices.DeleteFunc(s.waiting, func(w *waiter) bool {
		if w.ctx.Err() == nil && (s.owes(w) || s.wantsReceipt(w)) {
			return false
		}
		w.finish()
		return true
	})
}

// owes says whether the client has yet to be sent something that a waiter waits for.
func (s *stream) owes(w *waiter) bool {
	state := s.view.state
	switch {
	case w.catchUp && (w.probe == nil || !w.probe.isReached(state)), w.receipt && state.position < state.streamed:
		return true
	case w.ref == everything:
		return len(state.owed) > 0
	default:
		return state.owing[w.ref] > 0
	}
}
