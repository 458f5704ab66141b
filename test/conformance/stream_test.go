package conformance_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/harness"
)

const (
	bookmarks = "allowWatchBookmarks=true"
	watchList = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&" + bookmarks
)

func watchOf(path string) request { return get(path).where("watch=true") }

func (r request) from(resourceVersion string) request {
	return r.where("resourceVersion=" + resourceVersion)
}

type event struct {
	watch.EventType
	document
	raw []byte // the object as it was sent
	// connection counts the resumes that came before the event.
	connection int
}

func (e event) String() string {
	if e.EventType == watch.Error {
		return fmt.Sprint("ERROR ", e.Code)
	}
	return string(e.EventType) + " " + strings.Join(e.names(), ",")
}

// stream is an open watch. It lasts until its test ends. Like a reflector it resumes when a response ends cleanly,
// which gives the proxy its receipts, unless it asked for a timeout.
type stream struct {
	events chan event
	err    error // why events was closed
	close  func()
	// version is where a reflector would resume: that of the last event taken, whatever it was.
	version string
	// reading is held by a test to stall the client, which then reads no event and does not resume.
	reading sync.Mutex
	resumes atomic.Int32
}

// watchOpener opens one connection of a watch. The function that it returns gives io.EOF at a clean end.
type watchOpener func(context.Context, request) (nextMessage func() ([]byte, error), err error)

// newStream returns once the response's headers have come.
func newStream(t *testing.T, r request, connect watchOpener) *stream {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(harness.Timeout, cancel).Stop()
	nextMessage, err := connect(ctx, r)
	harness.Check(t, err)
	s := &stream{events: make(chan event, 1000), close: cancel}
	go func() {
		defer close(s.events)
		var last event
		for s.err == nil {
			message, err := nextMessage()
			s.reading.Lock()
			switch {
			case errors.Is(err, io.EOF) && last.EventType != "" && last.EventType != watch.Error && !r.asks("timeoutSeconds"):
				s.resumes.Add(1)
				nextMessage, s.err = connect(ctx, r.resumedFrom(last.Metadata.ResourceVersion))
			case err != nil:
				s.err = err
			default:
				if last, s.err = decodeEvent(message); s.err == nil {
					last.connection = int(s.resumes.Load())
					s.events <- last
				}
			}
			s.reading.Unlock()
		}
	}()
	return s
}

func (r request) resumedFrom(resourceVersion string) request {
	path, rawQuery, _ := strings.Cut(r.path, "?")
	query, _ := url.ParseQuery(rawQuery)
	query.Del("sendInitialEvents")
	query.Del("resourceVersionMatch")
	query.Set("resourceVersion", resourceVersion)
	r.path = path + "?" + query.Encode()
	return r
}

func decodeEvent(message []byte) (e event, err error) {
	var envelope metav1.WatchEvent
	if json.Valid(message) {
		err = json.Unmarshal(message, &envelope)
	} else {
		err = envelope.Unmarshal(message)
	}
	if err != nil {
		return e, fmt.Errorf("%w in %.200q", err, message)
	}
	e.EventType, e.raw = watch.EventType(envelope.Type), envelope.Object.Raw
	e.document, err = decode(envelope.Object.Raw)
	return e, err
}

func (e *endpoint) watch(t *testing.T, r request) *stream {
	t.Helper()
	return newStream(t, r, func(ctx context.Context, r request) (func() ([]byte, error), error) {
		answer, err := e.open(ctx, r) //nolint:bodyclose // The context closes it.
		if err != nil {
			return nil, err
		}
		body := bufio.NewReader(answer.Body)
		if answer.StatusCode != http.StatusOK {
			status, _ := io.ReadAll(body)
			return nil, fmt.Errorf("%s: got %s: %q", r, answer.Status, status)
		}
		if strings.HasPrefix(answer.Header.Get("Content-Type"), asJSON) {
			return func() ([]byte, error) { return body.ReadBytes('\n') }, nil
		}
		return func() ([]byte, error) {
			var size uint32
			if err := binary.Read(body, binary.BigEndian, &size); err != nil {
				return nil, err
			}
			message := make([]byte, size)
			_, err := io.ReadFull(body, message)
			return message, err
		}, nil
	})
}

// watchWebSocket watches as fabric8 does.
func (e *endpoint) watchWebSocket(t *testing.T, r request) *stream {
	t.Helper()
	tlsConfig, err := rest.TLSConfigFor(e.config)
	harness.Check(t, err)
	dialer := websocket.Dialer{TLSClientConfig: tlsConfig, HandshakeTimeout: harness.Timeout}
	r = r.with("Authorization", "Bearer "+e.config.BearerToken).with("Origin", e.config.Host)
	return newStream(t, r, func(ctx context.Context, r request) (func() ([]byte, error), error) {
		conn, _, err := dialer.DialContext(ctx, strings.Replace(e.config.Host, "https", "wss", 1)+r.path, r.header) //nolint:bodyclose // It is the connection.
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		return func() ([]byte, error) {
			messageType, message, err := conn.ReadMessage()
			switch {
			case websocket.IsCloseError(err, websocket.CloseNormalClosure):
				err = io.EOF
			case err == nil && (messageType == websocket.TextMessage) != json.Valid(message):
				err = errors.New("JSON must come as text, and protobuf as binary")
			}
			return message, err
		}, nil
	})
}

// receive returns false once the watch has ended.
func (s *stream) receive(t *testing.T) (event, bool) {
	t.Helper()
	select {
	case e, open := <-s.events:
		if open && e.EventType != watch.Error {
			s.version = e.Metadata.ResourceVersion
		}
		return e, open
	case <-time.After(harness.Timeout):
		t.Fatal("the watch stays silent")
		return event{}, false
	}
}

// next returns the next event, which may be a bookmark.
func (s *stream) next(t *testing.T) event {
	t.Helper()
	e, open := s.receive(t)
	if !open {
		t.Fatalf("the watch ended: %v", s.err)
	}
	return e
}

// change returns the next event that is no bookmark.
func (s *stream) change(t *testing.T) event {
	t.Helper()
	for {
		if e := s.next(t); e.EventType != watch.Bookmark {
			return e
		}
	}
}

// expect takes the next changes, which must be these in this order, such as "ADDED a".
func (s *stream) expect(t *testing.T, want ...string) (events []event) {
	t.Helper()
	for i := range want {
		if events = append(events, s.change(t)); events[i].String() != want[i] {
			t.Fatalf("got %v, want %v; the last is %.500s", events, want, events[i].json)
		}
	}
	return events
}

// expectAnyOrder is expect, for changes that are given sorted.
func (s *stream) expectAnyOrder(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for range want {
		got = append(got, s.change(t).String())
	}
	checkEqual(t, sorted(got), want...)
}

// initial returns the names that a WatchList starts with.
func (s *stream) initial(t *testing.T) (names []string) {
	t.Helper()
	for e := s.next(t); !e.endsInitialEvents(); e = s.next(t) {
		if e.EventType != watch.Added {
			t.Fatalf("%v among the initial events: %s", e, e.json)
		}
		names = append(names, e.names()...)
	}
	return sorted(names)
}

// rest returns the changes up to the end of the watch.
func (s *stream) rest(t *testing.T) (changes []string) {
	t.Helper()
	for e, open := s.receive(t); open; e, open = s.receive(t) {
		if e.EventType != watch.Bookmark {
			changes = append(changes, e.String())
		}
	}
	return changes
}

// quiet fails if a change has come, or comes within the period.
func (s *stream) quiet(t *testing.T, period time.Duration) {
	t.Helper()
	harness.Consistently(t, period, "the watch has no change", func() error {
		for len(s.events) > 0 {
			if e := s.next(t); e.EventType != watch.Bookmark {
				return fmt.Errorf("got %v", e)
			}
		}
		return nil
	})
}
