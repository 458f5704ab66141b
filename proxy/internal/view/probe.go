package view

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/singletons"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// A silent watch may be idle or stuck. A probe finds out from a consistent read what it has yet to bring.
type probe struct {
	// on is the stream that runs the probe. It is nil once the mark is known.
	on *stream
	mark
}

// mark is what a stream must have brought before it has caught up with a consistent read.
type mark struct {
	latest uint64 // the version of the last change
	// deleted has the entries whose objects the read, at version readAt, did not find.
	deleted []*entry
	readAt  uint64
}

func (p *probe) isReached(state *state) bool {
	return p.on == nil && state.position >= p.latest && !slices.ContainsFunc(p.deleted, func(e *entry) bool {
		return state.entries[e.key()] == e && e.version <= p.readAt
	})
}

const (
	// A query with more objects than this is not listed whole, unless a side watch cannot tell the mark.
	probePage = 100
	// The API server sends a bookmark about two seconds before it ends a watch.
	probeLength = 3 * time.Second
	// The API server gives up on a list after this long. An aggregated one may not.
	listWithin = time.Minute
	// Each probe in flight puts the next off by this much, so that a large move shares a few.
	probeSpacing = 60 * time.Millisecond
)

var errEndedEarly = errors.New("a side watch ended before its time")

type probes struct {
	inFlight  int
	lastStart time.Time
	next      *probe // not yet sent, so new waiters can still share it
}

func (s *stream) pursueProbes(ctx context.Context) {
	for _, w := range s.waiting {
		// A probe that an earlier connection did not finish has died with it.
		if !w.catchUp || w.probe != nil && (w.probe.on == nil || w.probe.on == s) {
			continue
		}
		if s.probes.next == nil {
			next := &probe{on: s}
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
	s.mu.Unlock()
	for ctx.Err() == nil {
		found, err := s.findMark(ctx)
		if err != nil {
			s.retryLater(ctx, err)
			continue
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		p.on, p.mark = nil, found
		s.probes.inFlight--
		s.view.poke()
		return
	}
}

// findMark takes only what the API server has said for a mark, never its silence. The one exception is
// a resource that may be watched but not listed, for which nothing else is to be had.
func (s *stream) findMark(ctx context.Context) (mark, error) {
	listed, whole, err := s.listMark(ctx, probePage)
	if apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err) {
		began := time.Now()
		latest, _, err := s.watchMark(ctx, math.MaxUint64)
		if err == nil && time.Since(began) < probeLength {
			err = errEndedEarly
		}
		return mark{latest: latest}, err
	}
	if err != nil || whole {
		return listed, err
	}
	if latest, reached, _ := s.watchMark(ctx, listed.readAt); reached {
		return mark{latest: latest}, nil
	}
	listed, _, err = s.listMark(ctx, 0) // The watch cache lags, or this resource has none and so no bookmarks.
	return listed, err
}

// listMark compares a consistent list with the view. If the list is not whole, only readAt is of use.
func (s *stream) listMark(ctx context.Context, limit int) (found mark, whole bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, listWithin)
	defer cancel()
	parameters := s.view.query.parameters()
	parameters.Set("limit", strconv.Itoa(limit))
	list := func(ctx context.Context) (*http.Response, error) {
		return upstream.Send(s.Upstream.Multiplexed, apirequest.NewRequest(ctx, http.MethodGet, s.call.CollectionPath(s.view.query.Namespace), parameters, upstream.AcceptMetadataList))
	}
	response, err := list(apirequest.AsProxy(ctx))
	if apierrors.IsForbidden(err) && !s.call.IsProxy() {
		response, err = list(ctx)
	}
	if err != nil {
		return found, false, err
	}
	defer func() { _ = response.Body.Close() }()
	codec, err := upstream.Open(response)
	if err != nil {
		return found, false, err
	}
	// The view may have this shard's own copy of a singleton, which says nothing of how far the stream has come.
	config, keys := s.Assignments.Configuration(), sets.New[string]()
	isCopy := func(namespace, name string) bool {
		return singletons.IsDryRun(config, s.Assignments.Shard(), singletons.Key{Resource: s.view.query.resource(), Namespace: namespace, Name: name})
	}
	page, err := codec.FilterList(io.Discard, response.Body, func(meta *wire.Meta) (bool, error) {
		if keys.Insert(meta.Namespace + "/" + meta.Name); !isCopy(meta.Namespace, meta.Name) {
			found.latest = max(found.latest, resourceversion.Parse(meta.ResourceVersion))
		}
		return false, nil
	}, wire.ListOptions{})
	if found.readAt = resourceversion.Parse(page.ResourceVersion); err != nil || page.Continue != "" {
		return found, false, err
	}
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	for key, e := range s.view.state.entries {
		namespace, name, _ := strings.Cut(key, "/")
		if found.readAt != 0 && e.version <= found.readAt && !keys.Has(key) && !isCopy(namespace, name) {
			found.deleted = append(found.deleted, e)
		}
	}
	return found, true, nil
}

// watchMark opens a second watch at the stream's position: whatever that is sent, the stream has yet to bring.
// It says whether the watch has got as far as the given version, which makes its answer complete.
func (s *stream) watchMark(ctx context.Context, until uint64) (latest uint64, reached bool, err error) {
	s.view.mu.Lock()
	position := s.view.state.position
	s.view.mu.Unlock()
	if position >= until {
		return 0, true, nil
	}
	note := func(event *wire.Event, _ bool) bool {
		version := resourceversion.Parse(event.Meta.ResourceVersion)
		if event.Type != watch.Bookmark {
			latest = max(latest, version)
		}
		reached = version >= until
		return !reached
	}
	err = s.sideWatch(ctx, s.view.query, strconv.FormatUint(position, 10), probeLength, note)
	if apierrors.IsResourceExpired(err) { // The position is that of an old object, so the newest that exists is the next best mark.
		err = s.sideWatch(ctx, s.view.query, anyVersion, probeLength, note)
		reached = false
	}
	return latest, reached, err
}
