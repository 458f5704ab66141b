package singletons

import (
	"bufio"
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// recheckEvery is how soon a watch finds that its shard has become the default one.
const recheckEvery = time.Second

// goneEvent makes a client list again, and so replace the copies in its cache with what is stored.
func goneEvent(codec wire.Codec) []byte {
	gone := apierrors.NewResourceExpired("too old resource version: this shard now stores its writes to a singleton, so it must list again")
	return codec.AppendEvent(nil, watch.Error, codec.Status(apirequest.StatusOf(gone)))
}

// expire replaces a watch with the one event that makes its client list again.
func expire(response *http.Response) error {
	codec, err := upstream.Open(response)
	if err == nil {
		_ = response.Body.Close()
		upstream.SetBody(response, goneEvent(codec))
	}
	return err
}

// stream relays a watch, and adds an event for each change of a copy.
type stream struct {
	*reading

	mu    sync.Mutex // guards the fields below
	out   *bufio.Writer
	shown map[Key]*Copy
	// position is the newest resourceVersion in the stream. An added event carries it, so that the point
	// from which the client would resume stays where it is.
	position uint64
	initial  bool // set until a WatchList's initial events have ended
}

func (r *reading) watch(response *http.Response) error {
	if err := r.open(response); err != nil {
		return err
	}
	parameters := r.request.URL.Query()
	s := &stream{
		reading: r, shown: map[Key]*Copy{}, position: resourceversion.Parse(parameters.Get("resourceVersion")),
		initial: apirequest.IsSet(parameters, "sendInitialEvents"),
	}
	source := response.Body
	upstream.Pipe(response, func(dst io.Writer, src io.Reader) error {
		s.out = bufio.NewWriterSize(dst, 32<<10)
		relayed := make(chan error, 1)
		go func() { relayed <- s.relay(r.codec.Events(src)) }()
		defer source.Close()
		return s.sendChanges(relayed)
	})
	return nil
}

// sendChanges sends the changes of the copies until the relay ends.
func (s *stream) sendChanges(relayed <-chan error) error {
	recheck := time.NewTicker(recheckEvery)
	defer recheck.Stop()
	for {
		changed := s.nextChange()
		if err := s.sendPending(); err != nil {
			return err
		}
		select {
		case err := <-relayed:
			return err
		case <-changed:
		case <-recheck.C:
		}
	}
}

// sendPending sends the copies that have changed. If the client has a copy of an object whose
// writes are no longer dry runs, it ends the watch with a 410 instead, and returns io.EOF.
func (s *stream) sendPending() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.takeOutdated(s.query, s.isDryRun) || slices.ContainsFunc(slices.Collect(maps.Keys(s.shown)), func(key Key) bool { return !s.isDryRun(key) }) {
		_, _ = s.out.Write(goneEvent(s.codec))
		_ = s.out.Flush() // The watch ends even if this fails.
		s.out.Reset(io.Discard)
		return io.EOF
	}
	if !s.initial {
		s.sendCopies()
	}
	return s.out.Flush()
}

func (s *stream) relay(events *wire.EventReader) error {
	for {
		event, err := events.Next()
		s.mu.Lock()
		if err == nil {
			s.relayEvent(event)
		}
		if err != nil || !events.Buffered() {
			err = cmp.Or(s.out.Flush(), err)
		}
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (s *stream) relayEvent(event *wire.Event) {
	key, version := s.keyOf(event.Meta), resourceversion.Parse(event.Meta.ResourceVersion)
	s.position = max(s.position, version)
	if event.Meta.InitialEventsEnd {
		s.sendCopies()
		s.initial = false
	}
	if s.isDryRun(key) {
		key.Namespace, key.Name = strings.Clone(key.Namespace), strings.Clone(key.Name)
		if c := s.For(key, version); c != nil && s.sendCopy(key, c, version) {
			return
		}
		delete(s.shown, key)
	}
	s.send(event.Type, event.Object)
}

func (s *stream) sendCopies() {
	for key, c := range s.within(s.query, s.isDryRun) {
		if s.shown[key] != c {
			s.sendCopy(key, c, s.position)
		}
	}
}

// sendCopy sends a copy, and returns false if it cannot be encoded in the watch's format. Package view reads this
// stream and knows what the client has. It turns ADDED into MODIFIED, and drops a DELETED that is not needed.
func (s *stream) sendCopy(key Key, c *Copy, version uint64) bool {
	object, err := s.encode(c, version)
	if err != nil {
		return false
	}
	switch {
	case s.shows(c):
		s.send(watch.Added, object)
	case s.initial:
		return true // The initial events may not include a DELETED, so it is sent after them.
	default:
		s.send(watch.Deleted, object)
	}
	s.shown[key] = c
	s.noteShown(s.query, key)
	return true
}

// send buffers an event. The next Flush reports any error.
func (s *stream) send(eventType watch.EventType, object []byte) {
	_, _ = s.out.Write(s.codec.AppendEvent(s.out.AvailableBuffer(), eventType, object))
}
