package view

import (
	"context"
	"errors"
	"io"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// format is the form in which a client has asked for its objects.
type format struct{ accept, includeObject string }

// stream is one connection of a watch. The handler's goroutine relays upstream events,
// a second one attends to moves, and fetches and probes have their own.
type stream struct {
	*reading
	view      *view
	series    metrics.Watch
	interrupt context.CancelCauseFunc
	codec     wire.Codec
	format
	bookmarks bool
	workers   sync.WaitGroup

	// mu guards the rest. It is held from judging an object to sending it, so that no move can slip between.
	mu      sync.Mutex
	client  sink
	columns wire.Columns
	initial bool   // a WatchList's initial events are still coming
	sample  []byte // a bookmark of this watch's kind
	// replayed is when a watch that starts with the present objects, and marks no end to them, last brought one.
	// It is zero once anything else has come.
	replayed time.Time
	spoken   bool // an event has been sent
	unsent   bool
	askew    bool // an injected event has taken the client's resume point back
	refused  bool // upstream ended the watch with an error, after which clients start again
	moves
}

func (s *stream) run(ctx context.Context, events *wire.EventReader) {
	s.series.Open.Inc()
	defer s.series.Open.Dec()
	s.repairResumePoint()
	s.workers.Go(func() { s.attend(ctx) })
	s.interrupt(s.relayEvents(ctx, events))
	s.workers.Wait()

	end := cut
	if s.finish(context.Cause(ctx)) == nil {
		end = finished
	}
	for _, w := range s.waiting {
		if s.wantsReceipt(w) {
			w.hadMore.Store(true)
		}
	}
	s.Registry.disconnect(s.view, end, !s.initial && !s.refused, s.waiting)
	s.client.close()
}

func (s *stream) relayEvents(ctx context.Context, events *wire.EventReader) error {
	for {
		event, err := events.Next()
		if err != nil {
			return err
		}
		s.mu.Lock()
		if err = s.relayEvent(ctx, event); err == nil && s.unsent && !events.Buffered() {
			err = s.flush()
		}
		if s.busy() {
			s.view.poke()
		}
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (s *stream) relayEvent(ctx context.Context, event *wire.Event) error {
	if event.Type == watch.Error {
		s.refused = true
		return s.send(event.Type, event.Object)
	}
	s.columns.Note(event.Object)
	s.keepSample(event)
	if event.Type != watch.Added {
		s.replayed = time.Time{}
	} else if !s.replayed.IsZero() {
		s.replayed = time.Now()
	}
	if event.Type == watch.Bookmark {
		return s.relayBookmark(event)
	}
	changed, since := s.object(event.Meta), s.began
	if !s.initial {
		since = time.Now()
	}
	var sight visibility.Sight
	if event.Type != watch.Deleted {
		var err error
		if sight, err = s.look(ctx, changed.Subject, since); err != nil {
			return err
		}
	}
	out := s.apply(event.Type, changed, sight)
	if out == "" {
		s.series.Hidden.Inc()
		return nil
	}
	s.series.Delivered.Inc()
	s.askew = false
	return s.send(out, event.Object)
}

func (s *stream) apply(eventType watch.EventType, changed object, sight visibility.Sight) watch.EventType {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	state := s.view.state
	if s.initial && eventType == watch.Added {
		if state.list(changed, sight); sight.Visible {
			s.noteUnread(sight.Chain)
			return watch.Added
		}
		return ""
	}
	if e := state.find(changed.namespace, changed.name); e != nil && eventType == watch.Deleted {
		sight.Chain = e.chain
	}
	out := state.observe(eventType, changed, sight)
	if out != "" {
		s.noteUnread(sight.Chain)
	}
	return out
}

func (s *stream) relayBookmark(event *wire.Event) error {
	if event.Meta.InitialEventsEnd {
		s.initial = false
		s.view.poke()
	}
	s.view.mu.Lock()
	s.view.state.position = max(s.view.state.position, resourceversion.Parse(event.Meta.ResourceVersion))
	if !s.initial && (s.bookmarks || event.Meta.InitialEventsEnd) {
		s.view.state.mark()
	}
	s.view.mu.Unlock()
	if !s.bookmarks {
		return nil
	}
	s.askew = false
	return s.send(event.Type, event.Object)
}

func (s *stream) keepSample(event *wire.Event) {
	if s.sample == nil && s.bookmarks {
		s.sample, _ = s.codec.Bookmark(event.Object, "1") // with none, the client does without
		s.view.mu.Lock()
		defer s.view.mu.Unlock()
		s.view.samples[s.format] = s.sample
	}
}

func (s *stream) send(eventType watch.EventType, object []byte) error {
	s.spoken, s.unsent = true, true
	return s.client.send(eventType, s.columns.Dress(object))
}

// sendBookmark puts the client's resume point at a version.
func (s *stream) sendBookmark(version uint64) error {
	s.askew = false
	if s.sample == nil || s.initial || version == 0 {
		return nil
	}
	bookmark, err := s.codec.Bookmark(s.sample, strconv.FormatUint(version, 10))
	if err != nil {
		return err
	}
	s.view.mu.Lock()
	s.view.state.markAs(version)
	s.view.mu.Unlock()
	return s.send(watch.Bookmark, bookmark)
}

// repairResumePoint brings a client that has resumed from an older version, as it does to give a receipt, up to date.
// Some compare their cache's version with that of their last write, and wait while it is behind.
func (s *stream) repairResumePoint() {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	if s.bookmarks {
		s.sample = s.view.samples[s.format]
	}
	sent := s.view.state.history.events
	s.askew = len(sent) > 0 && sent[0].version < s.view.state.position
}

func (s *stream) flush() error {
	if s.askew {
		if err := s.sendBookmark(s.view.state.position); err != nil {
			return err
		}
	}
	s.unsent = false
	return s.client.flush()
}

// finish tells the client why its watch ends, if it needs to know. It returns nil if the client can have read it all.
func (s *stream) finish(cause error) error {
	var err error
	switch cause = s.failure(cause); {
	case errors.Is(cause, errExpired):
		s.series.Relists.Inc()
		err = s.send(watch.Error, s.codec.Status(apirequest.StatusOf(errGone)))
	case apierrors.IsInternalError(cause): // resuming would only meet the same again
		s.Log.Warn("a watch failed", "resource", s.call.Resource, "cause", cause)
		err = s.send(watch.Error, s.codec.Status(apirequest.StatusOf(cause)))
	case errors.Is(cause, errWantsReceipt):
		err = s.sendBookmark(s.Registry.receiptVersion(s.view))
	case errors.Is(cause, context.Canceled):
		return cause
	default:
		if !errors.Is(cause, io.EOF) {
			s.Log.Debug("ending a watch, which the client can resume", "resource", s.call.Resource, "cause", cause)
		}
		// A reflector relists after a short watch with no event.
		s.askew = s.askew || !s.spoken && time.Since(s.began) < time.Second
	}
	return errors.Join(err, s.flush())
}
