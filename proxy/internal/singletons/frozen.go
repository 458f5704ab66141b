package singletons

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/snapshot"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

var configMaps = corev1.Resource("configmaps")

// Frozen shows the ConfigMaps of a snapshot in place of the live ones. Unlike the copies of singletons, they never
// change, and a read that cannot show one does not show the live ConfigMap either.
type Frozen struct {
	snapshot *snapshot.Snapshot
	copies   []*Copy
}

// LoadFrozen reads a snapshot from a file.
func LoadFrozen(path string) (*Frozen, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f := &Frozen{}
	if f.snapshot, err = snapshot.Parse(text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, configMap := range f.snapshot.ConfigMaps {
		object := &unstructured.Unstructured{}
		if object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&configMap); err != nil {
			return nil, err
		}
		object.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		object.SetNamespace(f.snapshot.Namespace)
		f.copies = append(f.copies, &Copy{Object: object})
	}
	return f, nil
}

func (f *Frozen) find(name string) *Copy {
	if i := slices.IndexFunc(f.copies, func(c *Copy) bool { return c.Object.GetName() == name }); i >= 0 {
		return f.copies[i]
	}
	return nil
}

// hides says whether a live ConfigMap is in the snapshot, or would be in one that was taken now.
func (f *Frozen) hides(meta *wire.Meta) bool {
	if meta.Namespace != f.snapshot.Namespace {
		return false
	}
	has := labels.Set{}
	for _, label := range meta.Labels {
		has[label.Key] = label.Value
	}
	return f.find(meta.Name) != nil || f.snapshot.Selects(meta.Name, has)
}

// Wrap returns a transport for reads that shows the snapshot. Every read still goes to the API server, which authorizes it.
func (f *Frozen) Wrap(next http.RoundTripper) http.RoundTripper {
	return upstream.RoundTripFunc(func(request *http.Request) (*http.Response, error) {
		if apirequest.From(request.Context()).GroupResource() != configMaps {
			return next.RoundTrip(request)
		}
		// The proxy makes lists and watches of its own for a client's watch, so the context does not say what this one asks.
		asked, err := apirequest.Classify(request)
		if err != nil {
			return nil, err
		}
		response, err := next.RoundTrip(request)
		if err != nil || asked.Namespace != "" && asked.Namespace != f.snapshot.Namespace {
			return response, err
		}
		parameters := request.URL.Query()
		q := query{configMaps, asked.Namespace, asked.Name, parameters.Get("labelSelector"), parameters.Get("fieldSelector")}
		switch {
		case asked.Verb == "get":
			err = f.get(response, request, asked.Name)
		case !upstream.Succeeded(response):
		case asked.Verb == "list":
			err = f.list(response, request, q)
		case asked.Verb == "watch":
			err = f.watch(response, request, q)
		}
		if err != nil {
			_ = response.Body.Close()
			return nil, err
		}
		return response, nil
	})
}

func (f *Frozen) get(response *http.Response, request *http.Request, name string) error {
	if !upstream.Succeeded(response) && response.StatusCode != http.StatusNotFound {
		return nil
	}
	codec, body, err := upstream.ReadObject(response)
	if err != nil {
		return err
	}
	if found := f.find(name); found != nil {
		response.StatusCode = http.StatusOK
		return Answer(response, request, found)
	}
	if upstream.SetBody(response, body); !upstream.Succeeded(response) {
		return nil
	}
	meta, err := codec.Object(body)
	if err == nil && f.hides(meta) {
		return apirequest.From(request.Context()).NotFound(name, "it is not among this shard's frozen ConfigMaps")
	}
	return err
}

// open prepares a list or a watch for filtering, and encodes the copies that its query selects. A Table gets none.
func (f *Frozen) open(response *http.Response, request *http.Request, q query) (codec wire.Codec, items [][]byte, err error) {
	wanted := formatOf(request)
	if wanted.codec, err = upstream.Open(response); err != nil || wanted.as == "Table" {
		return wanted.codec, nil, err
	}
	for _, c := range f.copies {
		if q.covers(Key{Resource: configMaps, Namespace: f.snapshot.Namespace, Name: c.Object.GetName()}) && q.shows(c) {
			item, err := wanted.encode(c, c.Base)
			if err != nil {
				return nil, nil, err
			}
			items = append(items, item)
		}
	}
	return wanted.codec, items, nil
}

// list takes the live ConfigMaps out of each page, and adds the copies to the first.
func (f *Frozen) list(response *http.Response, request *http.Request, q query) error {
	codec, items, err := f.open(response, request, q)
	if err != nil {
		return err
	}
	if request.URL.Query().Get("continue") != "" {
		items = nil
	}
	upstream.Pipe(response, func(dst io.Writer, list io.Reader) error {
		_, err := codec.FilterList(dst, list, func(meta *wire.Meta) (bool, error) { return !f.hides(meta), nil }, wire.ListOptions{Extra: items})
		return err
	})
	return nil
}

// watch adds the copies to a watch that starts with the existing objects. The client of any other has them already.
func (f *Frozen) watch(response *http.Response, request *http.Request, q query) error {
	codec, items, err := f.open(response, request, q)
	if err != nil {
		return err
	}
	parameters := request.URL.Query()
	from := parameters.Get("resourceVersion")
	var initial []byte
	if apirequest.IsSet(parameters, "sendInitialEvents") || !parameters.Has("sendInitialEvents") && (from == "" || from == "0") {
		for _, item := range items {
			initial = codec.AppendEvent(initial, watch.Added, item)
		}
	}
	upstream.Pipe(response, func(dst io.Writer, src io.Reader) error {
		if len(initial) > 0 {
			if _, err := dst.Write(initial); err != nil {
				return err
			}
		}
		return f.relay(dst, codec, codec.Events(src))
	})
	return nil
}

func (f *Frozen) relay(dst io.Writer, codec wire.Codec, events *wire.EventReader) error {
	var columns wire.Columns
	var frame []byte
	for {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		columns.Note(event.Object)
		eventType := event.Type
		if f.hides(event.Meta) {
			if eventType == watch.Added || f.find(event.Meta.Name) != nil {
				continue
			}
			// The client may have it from before it got a selected label. Package view drops a DELETED that is not needed.
			eventType = watch.Deleted
		}
		frame = codec.AppendEvent(frame[:0], eventType, columns.Apply(event.Object))
		if _, err := dst.Write(frame); err != nil {
			return err
		}
	}
}
