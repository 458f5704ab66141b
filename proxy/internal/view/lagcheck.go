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

// lagCheck finds out from a consistent read which changes the upstream watch has not brought yet.
// It is needed because a silent watch may be idle or stuck.
type lagCheck struct {
	// runningOn is the stream that runs the check. It is nil once the target is known.
	runningOn *stream
	catchUpTarget
}

// catchUpTarget is what the upstream watch must have brought before it has caught up with a consistent read.
type catchUpTarget struct {
	latest uint64 // the resourceVersion of the last change
	// deleted has the entries whose objects were missing from the read, which had the resourceVersion readAt.
	deleted []*entry
	readAt  uint64
}

func (c *lagCheck) isReached(state *state) bool {
	return c.runningOn == nil && state.position >= c.latest && !slices.ContainsFunc(c.deleted, func(e *entry) bool {
		return state.entries[e.key()] == e && e.version <= c.readAt
	})
}

const (
	// lagCheckPageSize is the most objects that a check lists, unless a short watch fails to find the target.
	lagCheckPageSize = 100
	// lagCheckLength is the timeout of a check's short watch. The API server sends a bookmark about two seconds before it ends a watch.
	lagCheckLength = 3 * time.Second
	// listTimeout is when the API server gives up on a list. An aggregated API server may never do so.
	listTimeout = time.Minute
	// lagCheckSpacing is how much each running check delays the next one, so that the handovers of a large move share a few.
	lagCheckSpacing = 60 * time.Millisecond
)

var errEndedEarly = errors.New("a short watch ended before its timeout")

// lagChecks schedules the lag checks of one stream.
type lagChecks struct {
	inFlight  int
	lastStart time.Time
	next      *lagCheck // has not begun to read, so new deliveries can still share it
}

// startLagChecks gives a check to each delivery that needs one.
func (s *stream) startLagChecks(ctx context.Context) {
	for _, d := range s.deliveries {
		// A check that an earlier connection did not finish has ended with that connection, and must start again.
		if !d.catchUp || d.lagCheck != nil && (d.lagCheck.runningOn == nil || d.lagCheck.runningOn == s) {
			continue
		}
		if s.lagChecks.next == nil {
			next := &lagCheck{runningOn: s}
			s.lagChecks.next = next
			s.lagChecks.lastStart = s.lagChecks.lastStart.Add(time.Duration(s.lagChecks.inFlight) * lagCheckSpacing)
			if now := time.Now(); s.lagChecks.lastStart.Before(now) {
				s.lagChecks.lastStart = now
			}
			s.lagChecks.inFlight++
			delay := time.Until(s.lagChecks.lastStart)
			s.workers.Go(func() { s.runLagCheck(ctx, next, delay) })
		}
		d.lagCheck = s.lagChecks.next
	}
}

func (s *stream) runLagCheck(ctx context.Context, check *lagCheck, delay time.Duration) {
	pause.For(ctx, delay)
	s.mu.Lock()
	s.lagChecks.next = nil
	s.mu.Unlock()
	for ctx.Err() == nil {
		found, err := s.findTarget(ctx)
		if err != nil {
			s.backOff(ctx, err)
			continue
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		check.runningOn, check.catchUpTarget = nil, found
		s.lagChecks.inFlight--
		s.view.wakeStream()
		return
	}
}

// findTarget bases the target on what the API server has said, never on its silence. The one exception
// is a resource that may be watched but not listed, for which there is no other way.
func (s *stream) findTarget(ctx context.Context) (catchUpTarget, error) {
	listed, whole, err := s.targetFromList(ctx, lagCheckPageSize)
	if apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err) {
		began := time.Now()
		latest, _, err := s.targetFromWatch(ctx, math.MaxUint64)
		if err == nil && time.Since(began) < lagCheckLength {
			err = errEndedEarly
		}
		return catchUpTarget{latest: latest}, err
	}
	if err != nil || whole {
		return listed, err
	}
	if latest, reached, _ := s.targetFromWatch(ctx, listed.readAt); reached {
		return catchUpTarget{latest: latest}, nil
	}
	// The watch cache lags, or this resource has no watch cache and so no bookmarks. Only the whole list can tell.
	listed, _, err = s.targetFromList(ctx, 0)
	return listed, err
}

// targetFromList compares a consistent list with the view. If the list has more pages, only readAt is of use.
func (s *stream) targetFromList(ctx context.Context, limit int) (found catchUpTarget, whole bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	parameters := s.view.query.parameters()
	parameters.Set("limit", strconv.Itoa(limit))
	request := apirequest.NewRequest(ctx, http.MethodGet, s.info.CollectionPath(s.view.query.Namespace), parameters, upstream.AcceptMetadataList)
	response, err := upstream.SendAsProxyOrCaller(s.Upstream.Multiplexed, request)
	if err != nil {
		return found, false, err
	}
	defer func() { _ = response.Body.Close() }()
	codec, err := upstream.Open(response)
	if err != nil {
		return found, false, err
	}
	// The view may have this shard's own copy of a singleton, which says nothing about how far the upstream watch has come.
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

// targetFromWatch opens a second watch at the view's position. Whatever that one receives, the first has yet to bring.
// reached says whether the second watch got as far as until, which makes the answer complete.
func (s *stream) targetFromWatch(ctx context.Context, until uint64) (latest uint64, reached bool, err error) {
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
	err = s.shortWatch(ctx, s.view.query, strconv.FormatUint(position, 10), lagCheckLength, note)
	if apierrors.IsResourceExpired(err) { // The position is that of an old object. The newest object is the next best target.
		err = s.shortWatch(ctx, s.view.query, anyVersion, lagCheckLength, note)
		reached = false
	}
	return latest, reached, err
}
