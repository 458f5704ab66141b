package view

import (
	"bytes"
	"context"
	"errors"
	"io"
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

// streamsListsSince is the first release that is sure to encode a list item by item, so that a large one takes it little memory.
const streamsListsSince = 34

var errNoBookmark = errors.New("a WatchList of no object did not begin with its closing bookmark")

// initialList brings the initial events of a WatchList from a consistent list, which the upstream watch then follows.
// The API server copies and frames each object that it streams, and so lists it for about half as much.
//
// The list has no pages and names no exact version. The watch cache serves those only for a resource that has changed
// since etcd was last compacted, and reading etcd costs far more than the WatchList would have.
type initialList struct {
	end    wire.Event  // the bookmark with which the API server ends the initial events
	header http.Header // of the watch that brought it
	// list has the objects or, if ofMetadata is set, their metadata.
	list       *http.Response
	ofMetadata bool
}

// openInitialList returns nil if the client's WatchList must go upstream as it is.
func (s *stream) openInitialList(ctx context.Context, parameters url.Values) *initialList {
	usual := s.inInitialEvents && s.wantsBookmarks && listAccept(s.accept) != "" && !parameters.Has("resourceVersion")
	if !usual || !s.mayTry(byList, s.view) || s.Release.Minor() < streamsListsSince {
		return nil
	}
	initial, err := s.probe(ctx, parameters)
	if err == nil {
		s.Registry.lists.accepted(s.view) // Handovers wait for the view from here on, so none can pass a list that lacks its unit.
		accept := listAccept(s.accept)
		if initial.ofMetadata = s.mayTry(byMetadata, s.view); initial.ofMetadata {
			accept = acceptCheapMetadata
		}
		initial.list, err = s.openList(ctx, s.Upstream.Dedicated, s.view.query, nil, accept) //nolint:bodyclose // The watch closes it.
	}
	if err != nil {
		s.giveUp(ctx, byList, s.view.query, err)
		return nil
	}
	return initial
}

// probe makes the client's own request, narrowed to no object. So the API server checks the
// request and the caller, and says at which version the client's initial events would have ended.
func (s *stream) probe(ctx context.Context, asked url.Values) (*initialList, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	parameters := maps.Clone(asked)
	parameters.Set("watch", "true")
	parameters.Set("labelSelector", s.view.query.ofNoObject().Labels)
	response, err := upstream.Send(s.Upstream.Multiplexed, apirequest.NewRequest(ctx, http.MethodGet, s.info.CollectionPath(""), parameters, s.accept))
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	codec, err := upstream.Open(response)
	if err != nil {
		return nil, err
	}
	event, err := codec.Events(response.Body).Next()
	if err != nil {
		return nil, err
	}
	if event.Type != watch.Bookmark || !event.Meta.InitialEventsEnd || resourceversion.Parse(event.Meta.ResourceVersion) == 0 {
		return nil, errNoBookmark
	}
	return &initialList{end: wire.Event{Type: event.Type, Object: bytes.Clone(event.Object), Meta: event.Meta.Clone()}, header: response.Header}, nil
}

// follow returns the response of the watch that follows the list, which is opened only when its body is first read. By then the
// list's version is known. The list has also given back its seats in the API server's flow control, for which the watch might wait.
func (l *initialList) follow(transport http.RoundTripper, watchList *http.Request) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: l.header, Body: &lazyBody{ReadCloser: l.list.Body, open: func() (*http.Response, error) {
		parameters := watchList.URL.Query()
		parameters.Del("sendInitialEvents")
		parameters.Del("resourceVersionMatch")
		parameters.Set("resourceVersion", l.end.Meta.ResourceVersion)
		watchList.URL.RawQuery = parameters.Encode()
		return upstream.Send(transport, watchList)
	}}}
}

// lazyBody is replaced by the body of another response when it is first read.
type lazyBody struct {
	io.ReadCloser
	open func() (*http.Response, error)
}

func (b *lazyBody) Read(into []byte) (int, error) {
	if b.open != nil {
		response, err := b.open() //nolint:bodyclose // Close does that.
		if err != nil {
			return 0, err
		}
		b.ReadCloser, b.open = response.Body, nil
	}
	return b.ReadCloser.Read(into)
}

// relayInitialList sends the initial events, and the bookmark that ends them. An error ends the watch as a broken
// connection would. The client then starts again, and its next request goes upstream as it is.
func (s *stream) relayInitialList(ctx context.Context, initial *initialList) error {
	var version uint64
	var err error
	if initial.ofMetadata {
		version, err = s.relayOwnObjects(ctx, initial)
	} else {
		version, err = s.relayList(ctx, initial.list)
	}
	if err == nil && version < resourceversion.Parse(initial.end.Meta.ResourceVersion) {
		err = errInexact
	}
	if err == nil {
		err = initial.end.SetResourceVersion(s.codec, strconv.FormatUint(version, 10))
	}
	if err != nil {
		s.giveUp(ctx, byList, s.view.query, err)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.relayEvent(ctx, &initial.end), s.flush())
}

// relayList sends the objects of a list, and returns its version.
func (s *stream) relayList(ctx context.Context, response *http.Response) (uint64, error) {
	list, err := readItems(response, s.codec, s.itemRelay(ctx))
	if err == nil && list.Continue != "" {
		err = errInexact
	}
	return resourceversion.Parse(list.ResourceVersion), err
}

// relayOwnObjects is relayList for a small shard. If that way fails, it goes on with a list of all the objects.
func (s *stream) relayOwnObjects(ctx context.Context, initial *initialList) (uint64, error) {
	inFull := func(cause error, version url.Values) (uint64, error) {
		s.giveUp(ctx, byMetadata, s.view.query, cause)
		response, err := s.openList(ctx, s.Upstream.Dedicated, s.view.query, version, listAccept(s.accept)) //nolint:bodyclose // relayList closes it.
		if err != nil {
			return 0, err
		}
		return s.relayList(ctx, response)
	}
	own, err := s.findOwnObjects(ctx, s.view, initial.list)
	if err != nil {
		s.mu.Lock()
		s.view.forgetObjects()
		s.mu.Unlock()
		return inFull(err, nil)
	}
	relay := s.itemRelay(ctx)
	if err = own.fetch(ctx, listAccept(s.accept), s.codec, func(_ int, item *wire.Item) error { return relay(item) }); err == nil {
		return own.version, nil
	}
	// The client may have some objects already, so the rest must be of the same version.
	version, err := inFull(err, exactly(own.version))
	if err == nil && version != own.version {
		err = errInexact
	}
	return version, err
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
