package overlay

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// pageSize bounds how many real objects are in memory for one list.
const pageSize = 250

// cursor is the place that a list has reached. Encoded, it is the continue token.
type cursor struct {
	// Real and Overlay are the position of the first page, from which a watch misses nothing.
	Real    string `json:"real"`
	Overlay uint64 `json:"overlay"`
	// Continue is the API server's token for the page that has the next real object.
	Continue string `json:"continue"`
	// After is the sort key of the last object that was sent.
	After string `json:"after"`
}

// sortKey orders objects as etcd does, and so as the API server lists them.
func (k Key) sortKey() string { return k.Namespace + "/" + k.Name }

// listing merges the real objects of a collection with the written ones.
type listing struct {
	*Overlay
	req      *request
	selector *selector
	written  snapshot
	cursor   cursor
}

func (l *listing) position() position {
	return position{real: l.cursor.Real, overlay: l.cursor.Overlay}
}

// each passes the objects after the cursor to send, in order. With a limit above 0 it stops after that many, and
// says whether there are more.
func (l *listing) each(ctx context.Context, limit int, send func(Key, []byte) error) (more bool, err error) {
	pending, sent := l.writtenKeys(), 0
	emit := func(key Key, data []byte) {
		if data == nil || more || err != nil || key.sortKey() <= l.cursor.After {
			return
		}
		if more = limit > 0 && sent == limit; !more {
			l.cursor.After = key.sortKey()
			sent++
			err = send(key, data)
		}
	}
	emitWritten := func() {
		if object := decodeKept(l.written.entries[pending[0]].current); l.selector.matches(object) {
			emit(pending[0], l.req.present(object))
		}
		pending = pending[1:]
	}
	for {
		objects, next, pageErr := l.readPage(ctx)
		if pageErr != nil {
			return false, pageErr
		}
		for _, object := range objects {
			for len(pending) > 0 && !more && pending[0].sortKey() <= object.key.sortKey() {
				emitWritten()
			}
			if l.written.entries[object.key] == nil && !more {
				emit(object.key, l.show(l.req, object))
			}
		}
		for next == "" && len(pending) > 0 && !more {
			emitWritten()
		}
		if next == "" || more || err != nil {
			return more, err
		}
		l.cursor.Continue = next
	}
}

func (l *listing) writtenKeys() (keys []Key) {
	for key := range l.written.entries {
		if l.selector.covers(key.Namespace) && key.sortKey() > l.cursor.After {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(a.sortKey(), b.sortKey()) })
	return keys
}

// readPage always reads the latest state, which satisfies every resourceVersion that a client may ask for but an exact one.
func (l *listing) readPage(ctx context.Context) (objects []realObject, next string, err error) {
	c := call{method: http.MethodGet, path: l.req.resource.path(l.req.key.Namespace), query: l.selector.query()}
	c.query.Set("limit", strconv.Itoa(pageSize))
	c.query.Set("continue", l.cursor.Continue)
	if l.req.metadataOnly {
		c.accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	}
	body, err := l.upstream.open(ctx, c)
	if err != nil {
		return nil, "", err
	}
	defer body.Close()
	var page struct {
		Metadata metav1.ListMeta  `json:"metadata"`
		Items    []jsontext.Value `json:"items"`
	}
	if err := jsonv2.UnmarshalRead(body, &page); err != nil {
		return nil, "", err
	}
	if l.cursor.Real == "" {
		l.cursor.Real, l.cursor.Overlay = page.Metadata.ResourceVersion, l.written.version
	}
	for _, item := range page.Items {
		object, err := readReal(l.req.key.GroupResource, item)
		if err != nil {
			return nil, "", err
		}
		objects = append(objects, object)
	}
	return objects, page.Metadata.Continue, nil
}

func (o *Overlay) newListing(req *request, subscription *subscription) (*listing, error) {
	selector, err := selectorOf(req)
	if err != nil {
		return nil, err
	}
	return &listing{Overlay: o, req: req, selector: selector, written: o.store.snapshot(req.key.GroupResource, subscription)}, nil
}

func (o *Overlay) serveList(ctx context.Context, w http.ResponseWriter, req *request) error {
	list, err := o.newListing(req, nil)
	if err != nil {
		return err
	}
	if token := req.query.Get("continue"); token != "" {
		if data, err := base64.RawURLEncoding.DecodeString(token); err != nil || json.Unmarshal(data, &list.cursor) != nil {
			return apierrors.NewBadRequest("the continue token is not valid")
		}
	}
	limit, _ := strconv.Atoi(req.query.Get("limit"))

	// A failure to write means that the client has left, which ends ctx.
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	out, typeMeta, separator := bufio.NewWriter(w), req.typeMeta(), ""
	fmt.Fprintf(out, `{"apiVersion":%q,"kind":%q,"items":[`, typeMeta.APIVersion, typeMeta.Kind+"List")
	more, err := list.each(ctx, limit, func(_ Key, data []byte) error {
		_, _ = out.WriteString(separator)
		separator = ","
		_, err := out.Write(data)
		return err
	})
	if err != nil && separator == "" {
		return err
	} else if err != nil {
		_ = out.Flush()
		return nil //nolint:nilerr // The list is left open, so that the client cannot take it for a whole one.
	}
	meta := metav1.ListMeta{ResourceVersion: o.store.versionOf(req.key.GroupResource, list.position())}
	if more {
		token, _ := json.Marshal(list.cursor)
		meta.Continue = base64.RawURLEncoding.EncodeToString(token)
	}
	encoded, _ := json.Marshal(meta)
	fmt.Fprintf(out, "],\"metadata\":%s}\n", encoded)
	_ = out.Flush()
	return nil
}
