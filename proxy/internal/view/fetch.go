package view

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

const (
	// A round delays the next one in proportion to its cost. So a single move waits for nothing, and those of a large batch share their requests.
	spacingPerObject, maxSpacing = 2 * time.Millisecond, 500 * time.Millisecond

	retryAfter = 250 * time.Millisecond
	anyVersion = "0"
	// A short watch sends the existing objects in one burst, and does not mark its end. One that has not begun
	// within the first of these times, or has then paused for the second, is taken to have no more.
	fetchBeginsWithin, fetchPausesWithin = 2 * time.Second, 250 * time.Millisecond
)

// fetchRound is one round of fetching the objects that the client is owed. Objects that
// move while a round is running are batched into the next one.
type fetchRound struct {
	remaining   map[*entry]struct{}
	cancel      context.CancelFunc
	exhaustedAt time.Time // when the round is taken to have no more objects to bring
}

// blocksNextRound says whether the next round must still wait for this one. A round waits in vain for an object that has been
// deleted, or that moved again after the round had passed it. So once the round is exhausted, it must not hold up other objects.
func (s *stream) blocksNextRound(round *fetchRound) bool {
	state := s.view.state
	for e := range round.remaining {
		if state.fetchable(e) {
			break
		}
		delete(round.remaining, e)
	}
	if len(round.remaining) == 0 || !s.hasPassed(round.exhaustedAt) {
		return len(round.remaining) > 0
	}
	for e := range state.owed {
		if _, asked := round.remaining[e]; !asked && state.fetchable(e) {
			return false
		}
	}
	return true
}

// startFetchRound starts to fetch the objects that the client is owed, unless the last round is still at work.
func (s *stream) startFetchRound(ctx context.Context) {
	state := s.view.state
	if s.fetching != nil {
		if s.blocksNextRound(s.fetching) {
			return
		}
		s.fetching.cancel()
		s.fetching = nil
	}
	if len(state.owed) == 0 || !s.hasPassed(s.nextRound) {
		return
	}
	wanted := map[*entry]struct{}{}
	for e := range state.owed {
		if state.fetchable(e) {
			wanted[e] = struct{}{}
		}
	}
	if len(wanted) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	round := &fetchRound{remaining: wanted, cancel: cancel, exhaustedAt: time.Now().Add(fetchBeginsWithin)}
	selected := state.selectObjects(s.view.query, wanted)
	s.fetching, s.nextRound = round, time.Now().Add(min(time.Duration(selected.cost)*spacingPerObject, maxSpacing))
	s.workers.Go(func() {
		defer cancel()
		s.backOff(ctx, s.fetch(ctx, round, selected.lists))
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.fetching == round {
			s.fetching = nil
		}
		s.view.wakeStream()
	})
}

// backOff pauses after a failed fetch or lag check, before that is repeated. If the caller is no
// longer allowed to make it, the watch ends instead, so that the client comes back with fresh credentials.
func (s *stream) backOff(ctx context.Context, err error) {
	switch {
	case err == nil || ctx.Err() != nil:
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err), errors.Is(err, wire.ErrTooLarge):
		s.interrupt(err)
	default:
		s.Log.Debug("a request on behalf of a watch failed and will be repeated", "resource", s.info.Resource, "cause", err)
		pause.For(ctx, retryAfter)
	}
}

// fetch reads the objects of a round. Lists of the watch cache are the cheap way. Short watches bring whatever those have not:
// they wait for a cache that is behind, can give the rows of a Table, and need no permission to list.
func (s *stream) fetch(ctx context.Context, round *fetchRound, lists []query) error {
	if accept := listAccept(s.accept); accept != "" && !s.view.cannotList.Load() {
		switch err := s.listEach(ctx, lists, fromCache(), accept, s.injectListed); {
		case apierrors.IsTooManyRequests(err), ctx.Err() != nil:
			return err
		case apierrors.IsForbidden(err), apierrors.IsMethodNotSupported(err), errors.Is(err, errOtherEncoding):
			s.view.cannotList.Store(true)
		}
	}
	s.mu.Lock()
	state := s.view.state
	rest := slices.DeleteFunc(slices.Collect(maps.Keys(round.remaining)), func(e *entry) bool { return !state.fetchable(e) })
	wholeQuery := len(rest) > parallelFetches && len(rest)*objectsPerRequest > len(state.entries)
	s.mu.Unlock()
	return s.fetchByWatch(ctx, rest, wholeQuery)
}

func (s *stream) injectListed(response *http.Response) error {
	event := wire.Event{Type: watch.Added}
	_, err := readItems(response, s.codec, func(item *wire.Item) error {
		event.Object, event.Meta = item.AppendObject(event.Object[:0]), item.Meta
		s.injectFetched(&event, true)
		return nil
	})
	return err
}

// fetchByWatch reads objects with one short watch of the whole query, or with one for each object.
func (s *stream) fetchByWatch(ctx context.Context, wanted []*entry, wholeQuery bool) error {
	if wholeQuery {
		return s.shortWatch(ctx, s.view.query, anyVersion, time.Minute, func(event *wire.Event, more bool) bool {
			s.injectFetched(event, more)
			return true
		})
	}
	var group errgroup.Group
	group.SetLimit(parallelFetches)
	for _, e := range wanted {
		group.Go(func() error {
			namespace, name := e.names()
			one := s.view.query.named(name)
			one.Namespace = namespace
			// If the object has been deleted, nothing comes here, and the upstream watch brings the deletion.
			return s.shortWatch(ctx, one, anyVersion, 2*time.Second, func(event *wire.Event, _ bool) bool { return s.injectFetched(event, false) })
		})
	}
	return group.Wait()
}

// injectFetched sends a fetched object to the client if that is owed it. more says that
// further events are buffered. It returns true if the object is still owed, because this version was too old.
func (s *stream) injectFetched(event *wire.Event, more bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.columns.Note(event.Object)
	if event.Type == watch.Bookmark {
		s.view.wakeStream() // The next step flushes.
		return true
	}
	v := s.view
	var out watch.EventType
	v.mu.Lock()
	e := v.state.find(event.Meta.Namespace, event.Meta.Name)
	due := e != nil && v.state.fetchable(e)
	if due {
		out = v.state.inject(e, resourceversion.Parse(event.Meta.ResourceVersion))
	}
	v.mu.Unlock()
	if round := s.fetching; round != nil && event.Type == watch.Added {
		exhaustedAt := time.Now().Add(fetchPausesWithin)
		if exhaustedAt.Before(round.exhaustedAt) {
			v.wakeStream()
		}
		round.exhaustedAt = exhaustedAt
	}
	if out == watch.Deleted {
		s.Assignments.BeforeHiding(s.info.Resource, event.Meta.Namespace, event.Meta.Name)
	}
	if out != "" {
		if s.fetching != nil {
			delete(s.fetching.remaining, e)
		}
		s.series.Injected.Inc()
		s.keepBookmarkTemplate(event)
		s.noteUnread(e.chain())
		s.resumePointBehind = true
		if err := s.send(out, event.Object); err != nil {
			s.interrupt(err)
		}
	}
	if due || s.needsFlush && !more {
		v.wakeStream() // The next step flushes.
	}
	return due && v.state.fetchable(e)
}

// shortWatch reads a second watch with the caller's credentials and format, until each returns false. Unlike a get or a list,
// a watch needs no permission that the caller has not shown, and yields objects in the same form as the caller's own watch.
func (s *stream) shortWatch(ctx context.Context, q query, version string, timeout time.Duration, each func(event *wire.Event, more bool) bool) error {
	parameters := q.parameters()
	parameters.Set("watch", "true")
	parameters.Set("allowWatchBookmarks", "true")
	parameters.Set("resourceVersion", version)
	parameters.Set("timeoutSeconds", strconv.Itoa(int(timeout.Seconds())))
	if s.includeObject != "" {
		parameters.Set("includeObject", s.includeObject)
	}
	request := apirequest.NewRequest(ctx, http.MethodGet, s.info.CollectionPath(q.Namespace), parameters, s.accept)
	response, err := upstream.Send(s.Upstream.Multiplexed, request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	for events := s.codec.Events(response.Body); ; {
		event, err := events.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case event.Type == watch.Error:
			status, err := s.codec.DecodeStatus(event.Object)
			if err != nil {
				return err
			}
			return &apierrors.StatusError{ErrStatus: *status}
		case !each(event, events.Buffered()):
			return nil
		}
	}
}
