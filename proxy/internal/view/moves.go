package view

import (
	"context"
	"maps"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// replayPausesWithin is for a watch that starts with the existing objects and does not mark their end.
// After a pause of this length it is taken to have sent them all.
const replayPausesWithin = time.Second

// restPerItem is the pause after a step, for each delivery and each owed object. A step looks at all of those, and each of them
// asks for another step. Without the pause, the work for a large move would grow with the square of its size.
const restPerItem = 4 * time.Microsecond

// moveState is the part of a stream that brings moves to its client. The stream's lock guards it.
type moveState struct {
	deliveries []*delivery // taken from the view's inbox, and not finished yet
	fetching   *fetchRound // nil while no round is running
	nextRound  time.Time   // when the next round may begin
	lagChecks  lagChecks
	receipts   receipts
	synced     bool // markSynced has been called.
	// nextStep is when step must run again even if nothing wakes it. It is zero if there is no such time.
	nextStep time.Time
}

// movesNeedEvents says whether an upstream event could be what a move is waiting for.
func (s *stream) movesNeedEvents() bool {
	return len(s.deliveries) > 0 || s.fetching != nil || !s.synced && !s.inInitialEvents || len(s.view.state.owed) > 0
}

// handleMoves runs step whenever the view is woken or nextStep has come, until ctx ends.
func (s *stream) handleMoves(ctx context.Context) {
	for {
		s.mu.Lock()
		s.nextStep = time.Time{}
		err := s.step(ctx)
		var due <-chan time.Time
		if !s.nextStep.IsZero() {
			due = time.After(time.Until(s.nextStep))
		}
		rest := time.Duration(len(s.deliveries)+len(s.view.state.owed)) * restPerItem
		s.mu.Unlock()
		if err != nil {
			s.interrupt(err)
		}
		if rest >= time.Millisecond {
			pause.For(ctx, rest)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.view.wake:
		case <-due:
		}
	}
}

// hasPassed says whether a time has come. If it has not, it makes step run again at that time.
func (s *stream) hasPassed(when time.Time) bool {
	passed := !time.Now().Before(when)
	if !passed && (s.nextStep.IsZero() || when.Before(s.nextStep)) {
		s.nextStep = when
	}
	return passed
}

// step does all that can be done for moves without waiting. An error ends the watch.
func (s *stream) step(ctx context.Context) error {
	if s.inInitialEvents || ctx.Err() != nil {
		return nil
	}
	inbox := s.Registry.store.takeInbox(s.view)
	s.deliveries = append(s.deliveries, inbox.deliveries...)
	if err := s.reevaluate(ctx, inbox.changed); err != nil {
		return err
	}
	s.startFetchRound(ctx)
	s.startLagChecks(ctx)
	if err := s.flush(); err != nil {
		return err
	}
	// While the existing objects are still coming, the view is incomplete, and ending the watch would lose the rest.
	if !s.hasPassed(s.lastReplayed.Add(replayPausesWithin)) {
		return nil
	}
	s.finishDeliveries()
	if s.synced = s.synced && !inbox.recheckSynced; !s.synced && len(s.view.state.owed) == 0 {
		s.synced = true
		s.Registry.connections.markSynced(s.view)
	}
	return s.endForReceipt()
}

// reevaluate looks again at each object that depends on a changed root or owner, or that a resume has left stale.
func (s *stream) reevaluate(ctx context.Context, changed map[assignments.Ref]struct{}) error {
	v := s.view
	v.mu.Lock()
	for ref := range changed {
		v.state.markStale(ref)
	}
	v.mu.Unlock()
	for _, e := range slices.Collect(maps.Keys(v.state.stale)) {
		sight, err := s.look(ctx, v.subject(e), time.Time{})
		if err != nil {
			return err
		}
		v.mu.Lock()
		v.state.reevaluate(e, sight)
		v.mu.Unlock()
	}
	return nil
}

// finishDeliveries finishes the deliveries that need nothing more from this watch.
func (s *stream) finishDeliveries() {
	s.deliveries = slices.DeleteFunc(s.deliveries, func(d *delivery) bool {
		if d.ctx.Err() == nil && (s.owes(d) || s.needsReceipt(d)) {
			return false
		}
		d.finish()
		return true
	})
}

// owes says whether the client has yet to be sent something that a delivery requires.
func (s *stream) owes(d *delivery) bool {
	state := s.view.state
	switch {
	case d.catchUp && (d.lagCheck == nil || !d.lagCheck.isReached(state)), d.receipt && state.position < state.streamed:
		return true
	case d.ref == allRoots:
		return len(state.owed) > 0
	default:
		return state.owedByRef[d.ref] > 0
	}
}
