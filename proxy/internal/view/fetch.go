package view

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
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
	parallelFetches = 8
	// A request costs the API server about as much as this many objects of a sweep over the whole query.
	objectsPerRequest = 12
	retryAfter        = 250 * time.Millisecond
	anyVersion        = "0"
	// A side watch brings the present objects in one burst, and marks no end to it. One that has not begun
	// within the first of these times, or has then paused for the second, is taken to have no more.
	fetchBeginsWithin, fetchPausesWithin = 2 * time.Second, 250 * time.Millisecond
)

// fetch is one round of getting the objects that the client is owed. What falls due meanwhile waits
// for the next round, so a large move gathers into sweeps.
type fetch struct {
	remaining map[*entry]struct{}
	cancel    context.CancelFunc
	dryAt     time.Time // when the round counts as having no more to bring
}

// blocksNext says whether the next round must still wait for this one. A round may wait in vain for an object
// that has been deleted, or that fell due again after it had passed. Then it must not hold up other objects.
func (s *stream) blocksNext(round *fetch) bool {
	state := s.view.state
	for e := range round.remaining {
		if state.fetchable(e) {
			break
		}
		delete(round.remaining, e)
	}
	if len(round.remaining) == 0 || !s.hasPassed(round.dryAt) {
		return len(round.remaining) > 0
	}
	for e := range state.owed {
		if _, asked := round.remaining[e]; !asked && state.fetchable(e) {
			return false
		}
	}
	return true
}

func (s *stream) pursueFetch(ctx context.Context) {
	state := s.view.state
	if s.fetching != nil {
		if s.blocksNext(s.fetching) {
			return
		}
		s.fetching.cancel()
		s.fetching = nil
	}
	var wanted []*entry
	remaining := map[*entry]struct{}{}
	for e := range state.owed {
		if state.fetchable(e) {
			wanted, remaining[e] = append(wanted, e), struct{}{}
		}
	}
	if len(wanted) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	round := &fetch{remaining: remaining, cancel: cancel, dryAt: time.Now().Add(fetchBeginsWithin)}
	s.fetching = round
	sweep := len(wanted) > parallelFetches && len(wanted)*objectsPerRequest > len(state.entries)
	s.workers.Go(func() {
		defer cancel()
		s.retryLater(ctx, s.fetch(ctx, wanted, sweep))
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.fetching == round {
			s.fetching = nil
		}
		s.view.poke()
	})
}

// retryLater paces a fetch or a probe that has failed. One that the caller may no longer make ends
// the watch, so that the client comes back with fresh credentials.
func (s *stream) retryLater(ctx context.Context, err error) {
	switch {
	case err == nil || ctx.Err() != nil:
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err), errors.Is(err, wire.ErrTooLarge):
		s.interrupt(err)
	default:
		s.Log.Debug("a request on behalf of a watch failed and will be repeated", "resource", s.call.Resource, "cause", err)
		pause.For(ctx, retryAfter)
	}
}

func (s *stream) fetch(ctx context.Context, wanted []*entry, sweep bool) error {
	if sweep {
		return s.sideWatch(ctx, s.view.query, anyVersion, time.Minute, func(event *wire.Event, more bool) bool {
			s.offer(event, more)
			return true
		})
	}
	var group errgroup.Group
	group.SetLimit(parallelFetches)
	for _, e := range wanted {
		group.Go(func() error {
			namespace, name, _ := strings.Cut(e.key(), "/")
			one := s.view.query.named(name)
			one.Namespace = namespace
			// If the object is gone nothing comes, and the stream brings its deletion.
			return s.sideWatch(ctx, one, anyVersion, 2*time.Second, func(event *wire.Event, _ bool) bool { return s.offer(event, false) })
		})
	}
	return group.Wait()
}

// offer injects a fetched object if the client is owed it. It says whether that object is still wanted.
func (s *stream) offer(event *wire.Event, more bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.columns.Note(event.Object)
	if event.Type == watch.Bookmark {
		s.view.poke() // which flushes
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
		dryAt := time.Now().Add(fetchPausesWithin)
		if dryAt.Before(round.dryAt) {
			v.poke()
		}
		round.dryAt = dryAt
	}
	if out != "" {
		if s.fetching != nil {
			delete(s.fetching.remaining, e)
		}
		s.series.Injected.Inc()
		s.keepSample(event)
		s.noteUnread(e.chain)
		s.askew = true
		if err := s.send(out, event.Object); err != nil {
			s.interrupt(err)
		}
	}
	if due || s.unsent && !more {
		v.poke() // which flushes
	}
	return due && v.state.fetchable(e)
}

// sideWatch reads a short watch with the caller's credentials, format and selectors, until each returns false.
// A watch needs no permission that the caller has not shown, and yields objects just as its own stream would.
func (s *stream) sideWatch(ctx context.Context, q query, version string, timeout time.Duration, each func(event *wire.Event, more bool) bool) error {
	parameters := q.parameters()
	parameters.Set("watch", "true")
	parameters.Set("allowWatchBookmarks", "true")
	parameters.Set("resourceVersion", version)
	parameters.Set("timeoutSeconds", strconv.Itoa(int(timeout.Seconds())))
	if s.includeObject != "" {
		parameters.Set("includeObject", s.includeObject)
	}
	request := apirequest.NewRequest(ctx, http.MethodGet, s.call.CollectionPath(q.Namespace), parameters, s.accept)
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
