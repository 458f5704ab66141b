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
// a second one handles moves, and each fetch and lag check has its own.
type stream struct {
	*readRequest
	view      *view
	series    metrics.Watch
	interrupt context.CancelCauseFunc
	codec     wire.Codec
	format
	wantsBookmarks bool
	workers        sync.WaitGroup

	// mu guards the fields below. It is held from deciding an object's visibility
	// until the object has been sent, so that no move is handled in between.
	mu               sync.Mutex
	client           eventWriter
	columns          wire.Columns
	inInitialEvents  bool   // The initial events of a WatchList have not ended yet.
	bookmarkTemplate []byte // a bookmark of this watch's kind, or nil
	// lastReplayed is for a watch that starts with the existing objects and does not mark their end.
	// It is when the last of them came, and zero once any other event has.
	lastReplayed time.Time
	sentAny      bool // An event has been sent on this connection.
	needsFlush   bool
	// resumePointBehind is set while the client would resume from a version older than
	// the position, as it would after an injected event. The next flush sends a bookmark.
	resumePointBehind bool
	// upstreamFailed is set once the API server has sent an error event, after which clients list again.
	upstreamFailed bool
	moveState
}

// run serves the connection until it ends, and then disconnects the view. initial is nil unless a list brings the initial events.
func (s *stream) run(ctx context.Context, initial *initialList, events *wire.EventReader) {
	s.series.Open.Inc()
	defer s.series.Open.Dec()
	s.repairResumePoint()
	s.workers.Go(func() { s.handleMoves(ctx) })
	s.interrupt(s.relayEvents(ctx, initial, events))
	s.workers.Wait()

	end := cut
	if s.finish(context.Cause(ctx)) == nil {
		end = finished
	}
	for _, d := range s.deliveries {
		if s.needsReceipt(d) {
			d.hadUnread.Store(true)
		}
	}
	s.Registry.connections.disconnect(s.view, end, !s.inInitialEvents && !s.upstreamFailed, s.deliveries)
	s.client.close()
}

func (s *stream) relayEvents(ctx context.Context, initial *initialList, events *wire.EventReader) error {
	if initial != nil {
		if err := s.relayInitialList(ctx, initial); err != nil {
			return err
		}
	}
	for {
		event, err := events.Next()
		if err != nil {
			return err
		}
		s.mu.Lock()
		if err = s.relayEvent(ctx, event); err == nil && s.needsFlush && !events.Buffered() {
			err = s.flush()
		}
		if s.movesNeedEvents() {
			s.view.wakeStream()
		}
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (s *stream) relayEvent(ctx context.Context, event *wire.Event) error {
	if event.Type == watch.Error {
		s.upstreamFailed = true
		return s.send(event.Type, event.Object)
	}
	s.columns.Note(event.Object)
	s.keepBookmarkTemplate(event)
	if event.Type != watch.Added {
		s.lastReplayed = time.Time{}
	} else if !s.lastReplayed.IsZero() {
		s.lastReplayed = time.Now()
	}
	if event.Type == watch.Bookmark {
		return s.relayBookmark(event)
	}
	changed, since := s.object(event.Meta), s.began
	if !s.inInitialEvents {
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
	if out == watch.Deleted && event.Type != watch.Deleted {
		s.Assignments.BeforeHiding(s.info.Resource, event.Meta.Namespace, event.Meta.Name)
	}
	s.series.Delivered.Inc()
	s.resumePointBehind = false
	return s.send(out, event.Object)
}

// apply records an upstream event in the view, and returns the event that the client gets for it, if any.
func (s *stream) apply(eventType watch.EventType, changed object, sight visibility.Sight) watch.EventType {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	state := s.view.state
	if s.inInitialEvents && eventType == watch.Added {
		if state.recordListed(changed, sight); sight.Visible {
			s.noteUnread(sight.Chain)
			return watch.Added
		}
		return ""
	}
	if e := state.find(changed.namespace, changed.name); e != nil && eventType == watch.Deleted {
		sight.Chain = e.chain()
	}
	out := state.observe(eventType, changed, sight)
	if out != "" {
		s.noteUnread(sight.Chain)
	}
	return out
}

func (s *stream) relayBookmark(event *wire.Event) error {
	if event.Meta.InitialEventsEnd {
		s.inInitialEvents = false
		s.view.wakeStream()
	}
	s.view.mu.Lock()
	s.view.state.position = max(s.view.state.position, resourceversion.Parse(event.Meta.ResourceVersion))
	if !s.inInitialEvents && (s.wantsBookmarks || event.Meta.InitialEventsEnd) {
		s.view.state.recordPosition()
	}
	s.view.mu.Unlock()
	if !s.wantsBookmarks {
		return nil
	}
	s.resumePointBehind = false
	return s.send(event.Type, event.Object)
}

func (s *stream) keepBookmarkTemplate(event *wire.Event) {
	if s.bookmarkTemplate == nil && s.wantsBookmarks {
		s.bookmarkTemplate, _ = s.codec.Bookmark(event.Object, "1") // If this fails, the proxy sends no bookmarks of its own.
		s.view.mu.Lock()
		defer s.view.mu.Unlock()
		s.view.bookmarkTemplates[s.format] = s.bookmarkTemplate
	}
}

func (s *stream) send(eventType watch.EventType, object []byte) error {
	s.sentAny, s.needsFlush = true, true
	return s.client.send(eventType, s.columns.Apply(object))
}

// sendBookmark moves the client's resume point to a version, if the client accepts bookmarks.
func (s *stream) sendBookmark(version uint64) error {
	s.resumePointBehind = false
	if s.bookmarkTemplate == nil || s.inInitialEvents || version == 0 {
		return nil
	}
	bookmark, err := s.codec.Bookmark(s.bookmarkTemplate, strconv.FormatUint(version, 10))
	if err != nil {
		return err
	}
	s.view.mu.Lock()
	s.view.state.recordResumePoint(version)
	s.view.mu.Unlock()
	return s.send(watch.Bookmark, bookmark)
}

// repairResumePoint arranges a bookmark for a client that has resumed from an older version, as it does to give a receipt.
// Some clients compare their cache's version with that of their last write, and wait while the cache is behind.
func (s *stream) repairResumePoint() {
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	if s.wantsBookmarks {
		s.bookmarkTemplate = s.view.bookmarkTemplates[s.format]
	}
	sent := s.view.state.history.events
	s.resumePointBehind = len(sent) > 0 && sent[0].version < s.view.state.position
}

func (s *stream) flush() error {
	if s.resumePointBehind {
		if err := s.sendBookmark(s.view.state.position); err != nil {
			return err
		}
	}
	s.needsFlush = false
	return s.client.flush()
}

// finish tells the client why its watch ends, if it needs to know. It returns nil if the whole response was written.
func (s *stream) finish(cause error) error {
	var err error
	switch cause = s.countLimit(cause); {
	case errors.Is(cause, errExpired):
		s.series.Relists.Inc()
		err = s.send(watch.Error, s.codec.Status(apirequest.StatusOf(errGone)))
	case apierrors.IsInternalError(cause): // A resume would meet the same error again.
		s.Log.Warn("a watch failed", "resource", s.info.Resource, "cause", cause)
		err = s.send(watch.Error, s.codec.Status(apirequest.StatusOf(cause)))
	case errors.Is(cause, errNeedsReceipt):
		err = s.sendBookmark(s.Registry.resumer.receiptVersion(s.view))
	case errors.Is(cause, context.Canceled):
		return cause
	default:
		if !errors.Is(cause, io.EOF) {
			s.Log.Debug("ending a watch, which the client can resume", "resource", s.info.Resource, "cause", cause)
		}
		// A reflector relists after a short watch with no event.
		s.resumePointBehind = s.resumePointBehind || !s.sentAny && time.Since(s.began) < time.Second
	}
	return errors.Join(err, s.flush())
}
