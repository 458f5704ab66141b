package view

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

const (
	// snapshotsSince is the first release whose watch cache serves exact lists, and so pages.
	snapshotsSince = 34
	// initialPageSize is few enough objects that a slow client reads them before the API server gives up on the list.
	initialPageSize = "1000"
)

var errNoBookmark = errors.New("a WatchList of no object did not begin with its closing bookmark")

// initialList brings the initial events of a WatchList from an exact list, which the upstream watch then follows.
// The API server copies and frames each object that it streams, and so lists it for about half as much.
type initialList struct {
	end     wire.Event // the API server's bookmark that ends the initial events
	version uint64     // of that bookmark, and of the list
	// first is the first page or, if ofMetadata is set, the metadata of all the objects.
	first      *http.Response
	ofMetadata bool
}

// openInitialList returns nil if the client's WatchList must go upstream as it is. Otherwise it changes
// parameters into those of the watch that follows the list.
func (s *stream) openInitialList(ctx context.Context, parameters url.Values) *initialList {
	usual := s.inInitialEvents && s.wantsBookmarks && listAccept(s.accept) != "" && !parameters.Has("resourceVersion")
	if !usual || !s.mayTry(byPages, s.view) || s.kubernetesMinor() < snapshotsSince {
		return nil
	}
	list, q := &initialList{ofMetadata: s.mayTry(byMetadata, s.view)}, s.view.query
	var err error
	if list.end, err = s.closingBookmark(ctx, parameters); err != nil {
		s.giveUp(ctx, byPages, q, err)
		return nil
	}
	list.version = resourceversion.Parse(list.end.Meta.ResourceVersion)
	if list.ofMetadata {
		list.first, err = s.openList(ctx, s.Upstream.Dedicated, q, exactly(list.version), acceptCheapMetadata) //nolint:bodyclose // The watch closes it.
	} else {
		list.first, err = s.openPage(ctx, exactly(list.version)) //nolint:bodyclose // The watch closes it.
	}
	if err != nil {
		s.giveUp(ctx, byPages, q, err)
		return nil
	}
	parameters.Del("sendInitialEvents")
	parameters.Del("resourceVersionMatch")
	parameters.Set("resourceVersion", strconv.FormatUint(list.version, 10))
	return list
}

// closingBookmark makes the client's own request, narrowed to no object. So the API server checks the
// request and the caller, and says at which version the client's initial events would have ended.
func (s *stream) closingBookmark(ctx context.Context, asked url.Values) (wire.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	parameters := maps.Clone(asked)
	parameters.Set("watch", "true")
	parameters.Set("labelSelector", s.view.query.ofNoObject().Labels)
	response, err := upstream.Send(s.Upstream.Multiplexed, apirequest.NewRequest(ctx, http.MethodGet, s.info.CollectionPath(""), parameters, s.accept))
	if err != nil {
		return wire.Event{}, err
	}
	defer func() { _ = response.Body.Close() }()
	codec, err := upstream.Open(response)
	if err != nil {
		return wire.Event{}, err
	}
	event, err := codec.Events(response.Body).Next()
	if err != nil {
		return wire.Event{}, err
	}
	if event.Type != watch.Bookmark || !event.Meta.InitialEventsEnd || resourceversion.Parse(event.Meta.ResourceVersion) == 0 {
		return wire.Event{}, errNoBookmark
	}
	return wire.Event{Type: event.Type, Object: bytes.Clone(event.Object), Meta: event.Meta.Clone()}, nil
}

func (s *stream) openPage(ctx context.Context, options url.Values) (*http.Response, error) {
	options.Set("limit", initialPageSize)
	return s.openList(ctx, s.Upstream.Dedicated, s.view.query, options, listAccept(s.accept))
}

// relayInitialList sends the initial events, and the bookmark that ends them. An error ends the watch as a broken
// connection would. The client then starts again, and its next request goes upstream as it is.
func (s *stream) relayInitialList(ctx context.Context, list *initialList) error {
	var err error
	if !list.ofMetadata {
		err = s.relayPages(ctx, list.first, list.version)
	} else if err = s.relayOwnObjects(ctx, list); err != nil && ctx.Err() == nil {
		s.giveUp(ctx, byMetadata, s.view.query, err)
		err = s.relayPages(ctx, nil, list.version)
	}
	if err != nil {
		s.giveUp(ctx, byPages, s.view.query, err)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.relayEvent(ctx, &list.end), s.flush())
}

// relayPages sends the objects of an exact list. page is its first page, or nil if that has not been opened.
func (s *stream) relayPages(ctx context.Context, page *http.Response, version uint64) (err error) {
	relay := s.itemRelay(ctx)
	for options := exactly(version); ; page = nil {
		if page == nil {
			if page, err = s.openPage(ctx, options); err != nil { //nolint:bodyclose // readItems closes it.
				return err
			}
		}
		list, err := readItems(page, s.codec, relay)
		switch {
		case err != nil:
			return err
		case resourceversion.Parse(list.ResourceVersion) != version:
			return errInexact
		case list.Continue == "":
			return nil
		}
		options = url.Values{"continue": {list.Continue}}
	}
}

func (s *stream) relayOwnObjects(ctx context.Context, list *initialList) error {
	own, err := s.findOwnObjects(ctx, s.view, list.first)
	if err != nil || own.version != list.version {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.view.forgetObjects()
		return cmp.Or(err, errInexact)
	}
	relay := s.itemRelay(ctx)
	return own.fetch(ctx, listAccept(s.accept), s.codec, func(_ int, item *wire.Item) error { return relay(item) })
}

// itemRelay returns a function that sends an item as an initial event, unless the client has been sent it already.
func (s *stream) itemRelay(ctx context.Context) func(*wire.Item) error {
	event := wire.Event{Type: watch.Added}
	return func(item *wire.Item) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if e := s.view.state.find(item.Meta.Namespace, item.Meta.Name); e != nil && e.client == present {
			return nil
		}
		event.Object, event.Meta = item.AppendObject(event.Object[:0]), item.Meta
		err := s.relayEvent(ctx, &event)
		if err != nil {
			s.interrupt(err) // The fault is not the list's, so no other way of reading would do better.
		}
		return err
	}
}
