package overlay

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// watcher serves one watch, from two sources: the API server's watch, without the objects that have been written, and
// the writes.
type watcher struct {
	*listing
	w       http.ResponseWriter
	options metav1.ListOptions
	started bool
	at      position
}

type event struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

func (o *Overlay) serveWatch(ctx context.Context, w http.ResponseWriter, req *request) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	writes := newSubscription()
	defer o.store.unsubscribe(writes)
	list, err := o.newListing(req, writes)
	if err != nil {
		return err
	}
	watcher := &watcher{listing: list, w: w}
	if err := metav1.Convert_url_Values_To_v1_ListOptions(&req.query, &watcher.options, nil); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if err = watcher.run(ctx, writes); err != nil && watcher.started {
		_ = watcher.send(watch.Error, encodeStatus(statusOf(err))) // This fails only if the client has left.
		return nil
	}
	return err
}

func (w *watcher) run(ctx context.Context, writes *subscription) error {
	if err := w.findStart(ctx); err != nil {
		return err
	}
	body, err := w.openReal(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := w.replay(); err != nil {
		return err
	}
	events := make(chan event)
	go readEvents(ctx, body, events)
	for open := true; open; {
		w.start()
		if err := http.NewResponseController(w.w).Flush(); err != nil {
			return err
		}
		var next event
		select {
		case <-ctx.Done():
			return nil
		case <-writes.ready:
			open, err = w.sendWrites(writes)
		case next, open = <-events:
			if open {
				err = w.sendReal(next)
			}
		}
		if err != nil {
			return err
		}
	}
	// No object's resourceVersion holds both halves of the position, so the client is given one to resume from.
	return w.sendBookmark(nil)
}

// findStart sets the position from which events are sent, and sends the initial events if the client wants them.
func (w *watcher) findStart(ctx context.Context) error {
	version, streamed := w.options.ResourceVersion, w.options.SendInitialEvents
	unset := version == "" || version == "0"
	if streamed == nil && unset || streamed != nil && *streamed {
		return w.sendInitialEvents(ctx)
	}
	if w.at = w.store.positionOf(version); unset {
		w.at = position{overlay: w.written.version}
	}
	if w.at.real != "" {
		return nil
	}
	// An informer, which asks for bookmarks, must not miss a real event, and knows how to start again.
	if !unset && w.options.AllowWatchBookmarks && w.req.key.Name == "" {
		w.start()
		return apierrors.NewResourceExpired("too old resource version: " + version)
	}
	_, _, err := w.readPage(ctx)
	w.at.real = w.cursor.Real
	return err
}

func (w *watcher) sendInitialEvents(ctx context.Context) error {
	_, err := w.each(ctx, 0, func(_ Key, data []byte) error { return w.send(watch.Added, w.withKind(data)) })
	if w.at = w.position(); err != nil || w.options.SendInitialEvents == nil {
		return err
	}
	return w.sendBookmark(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
}

// withKind adds the kind to an item of a list. Only the lists of built-in kinds leave it out, and their items begin
// with the metadata.
func (w *watcher) withKind(item []byte) []byte {
	const bare = `{"metadata":`
	if len(item) < len(bare) || string(item[:len(bare)]) != bare {
		return item
	}
	typeMeta := w.req.typeMeta()
	return fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,%s`, typeMeta.APIVersion, typeMeta.Kind, item[1:])
}

func (w *watcher) openReal(ctx context.Context) (io.ReadCloser, error) {
	c := call{method: http.MethodGet, path: w.req.resource.path(w.req.key.Namespace), query: w.selector.query()}
	c.query.Set("watch", "true")
	c.query.Set("allowWatchBookmarks", "true")
	c.query.Set("resourceVersion", w.at.real)
	if seconds := w.options.TimeoutSeconds; seconds != nil {
		c.query.Set("timeoutSeconds", strconv.FormatInt(*seconds, 10))
	}
	if w.req.metadataOnly {
		c.accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	}
	return w.upstream.open(ctx, c)
}

// readEvents closes the channel when the API server's watch ends, for whatever reason.
func readEvents(ctx context.Context, body io.Reader, events chan<- event) {
	defer close(events)
	for decoder := json.NewDecoder(body); ; {
		var next event
		if decoder.Decode(&next) != nil {
			return
		}
		select {
		case events <- next:
		case <-ctx.Done():
			return
		}
	}
}

// replay sends the latest state of each object that was written between the position and the start of the watch.
func (w *watcher) replay() error {
	entries := w.written.entries
	for _, key := range slices.SortedFunc(maps.Keys(entries), func(a, b Key) int { return cmp.Compare(entries[a].version, entries[b].version) }) {
		entry := entries[key]
		if entry.version <= w.at.overlay || !w.selector.covers(key.Namespace) {
			continue
		}
		c := change{before: decodeKept(entry.original), after: decodeKept(entry.current), version: entry.version}
		had := w.selector.matches(c.before)
		// The client may have a state that is no longer kept. A DELETED too many does less harm than a stale object.
		if mayHave := entry.first <= w.at.overlay || w.at.overlay == 0 && entry.first != entry.version; mayHave && !had {
			c.before, had = cmp.Or(c.after, c.before, w.stub(key)), true
		}
		if err := w.sendChange(c, had); err != nil {
			return err
		}
	}
	w.at.overlay, w.written.entries = w.written.version, nil
	return nil
}

func (w *watcher) stub(key Key) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	return object
}

// sendWrites sends what waits in the subscription, and says whether the watch can go on.
func (w *watcher) sendWrites(writes *subscription) (open bool, err error) {
	changes, overflowed := writes.take()
	for _, c := range changes {
		if err := w.sendChange(c, w.selector.matches(c.before)); err != nil {
			return false, err
		}
		w.at.overlay = c.version
	}
	return !overflowed, nil
}

// sendChange sends a write as the API server would, to a client that had the object before or did not.
func (w *watcher) sendChange(c change, had bool) error {
	switch has := w.selector.matches(c.after); {
	case has && had:
		return w.send(watch.Modified, w.req.present(c.after))
	case has:
		return w.send(watch.Added, w.req.present(c.after))
	case had:
		last := c.before.DeepCopy()
		last.SetResourceVersion(strconv.FormatUint(c.version, 10))
		return w.send(watch.Deleted, w.req.present(last))
	}
	return nil
}

func (w *watcher) sendReal(next event) error {
	if next.Type == watch.Error {
		failure := &apierrors.StatusError{}
		return cmp.Or(json.Unmarshal(next.Object, &failure.ErrStatus), error(failure))
	}
	object, err := readReal(w.req.key.GroupResource, next.Object)
	if err != nil {
		return err
	}
	w.at.real = object.meta.ResourceVersion
	if next.Type == watch.Bookmark {
		return w.sendBookmark(nil)
	}
	if data := w.show(w.req, object); data != nil && w.store.get(object.key) == nil {
		return w.send(next.Type, data)
	}
	return nil
}

func (w *watcher) sendBookmark(annotations map[string]string) error {
	if !w.options.AllowWatchBookmarks && annotations == nil {
		return nil
	}
	bookmark := &unstructured.Unstructured{}
	bookmark.SetResourceVersion(w.store.versionOf(w.req.key.GroupResource, w.at))
	bookmark.SetAnnotations(annotations)
	return w.send(watch.Bookmark, w.req.present(bookmark))
}

func (w *watcher) start() {
	if !w.started {
		w.started = true
		w.w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		w.w.WriteHeader(http.StatusOK)
	}
}

func (w *watcher) send(eventType watch.EventType, object []byte) error {
	w.start()
	_, err := fmt.Fprintf(w.w, "{\"type\":%q,\"object\":%s}\n", eventType, object)
	return err
}
