// Package overlay stands in front of the API server and commits nothing.
//
// Each write goes to the API server as a dry run, so that defaults, validation and admission are real. Its result is
// kept in memory, where it shadows the real object in the client's gets, lists and watches. All other objects stream
// through, and nothing is kept of them.
//
// That nothing commits rests on guard.go alone, which every request to the API server passes. For the rest, start at
// Overlay.route.
package overlay

import (
	"context"
	"io"
	"net/http"

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Key names an object, in any version of its API.
type Key struct {
	schema.GroupResource
	Namespace, Name string
}

// Options let the owner of an overlay shape what the client sees, and follow what it does. Each function may be nil,
// and is called from many goroutines.
type Options struct {
	// Hide says whether the client is to be told that a real object does not exist.
	Hide func(Key, metav1.Object) bool
	// Disguise returns an edit that is made to a real object whenever the client reads it, or nil. It is no longer
	// asked about an object once the client has written it.
	Disguise func(Key) func(*unstructured.Unstructured)
	// Read is told of each get, list and watch, with the API version that it names. The key of a collection has no name.
	Read func(key Key, version string)
	// Wrote is told of each write, apart from the client's own dry runs.
	Wrote func(context.Context, Write)
	// Refused is told of each request that cannot be made as a dry run, and of each read that the API server forbids.
	Refused func(context.Context, Refusal)
}

// Write is one attempt of the client to change an object. Its objects must not be changed.
// A deletecollection is a delete of each object. If they cannot be listed, it is one failed write whose key has no name.
type Write struct {
	Key
	Verb, Subresource string
	// Before is the object as the client could see it, or nil if there was none.
	Before *unstructured.Unstructured
	// After is nil if the object is gone. If the write failed it is what the client sent, as far as that is known.
	After *unstructured.Unstructured
	Err   error
}

// Overlay is an http.Handler that serves the Kubernetes API. It does not authenticate its client, which acts with the
// credentials that New was given.
type Overlay struct {
	options   Options
	upstream  *upstream
	resources *resources
	store     *store
}

// New returns an empty overlay. It makes no request.
func New(config *rest.Config, options Options) (*Overlay, error) {
	guard, err := newGuard(config)
	if err != nil {
		return nil, err
	}
	upstream := &upstream{guard: guard}
	return &Overlay{options: options, upstream: upstream, resources: &resources{upstream: upstream}, store: newStore()}, nil
}

// ServeHTTP implements http.Handler.
func (o *Overlay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx := withUserAgent(r.Context(), r.UserAgent())
	if err := o.route(w, r.WithContext(ctx)); err != nil {
		writeError(w, err)
	}
}

// route returns an error only if it has not begun to answer.
func (o *Overlay) route(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	info, err := classify(r)
	if err != nil {
		return err
	}
	// The guard would never see the client's headers, and would not know who asked, so it is consulted here first.
	if reason, err := o.upstream.guard.objection(r, info); err != nil {
		return err
	} else if reason != "" {
		refusal := refusalOf(info, reason)
		if o.options.Refused != nil {
			o.options.Refused(ctx, refusal)
		}
		return refusal.err()
	}
	if !info.IsResourceRequest || info.Subresource == "log" || isReview(info) {
		return o.forward(w, r)
	}
	if aggregated, _ := o.upstream.guard.isAggregated(ctx, info); aggregated {
		return o.forward(w, r) // This is a read, and the overlay has no object of such an API.
	}
	req, err := o.newRequest(r, info)
	if err != nil {
		return err
	}
	if o.options.Read != nil && isRead(r) {
		o.options.Read(req.key, info.APIVersion)
	}
	err = o.serve(w, r, req)
	if isRead(r) && apierrors.IsForbidden(err) && o.options.Refused != nil {
		o.options.Refused(ctx, refusalOf(info, err.Error()))
	}
	return err
}

func (o *Overlay) serve(w http.ResponseWriter, r *http.Request, req *request) error {
	switch ctx := r.Context(); req.verb {
	case "get":
		return o.serveGet(ctx, w, req)
	case "list":
		return o.serveList(ctx, w, req)
	case "watch":
		if websocket.IsWebSocketUpgrade(r) {
			return o.serveWebSocketWatch(ctx, w, r, req)
		}
		return o.serveWatch(ctx, w, req)
	case "create", "update", "patch", "delete":
		return o.serveWrite(ctx, w, req)
	case "deletecollection":
		return o.serveDeleteCollection(ctx, w, req)
	}
	return apierrors.NewMethodNotSupported(req.key.GroupResource, req.verb)
}

// forward passes on a request whose answer the overlay has no part in.
func (o *Overlay) forward(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	response, err := o.upstream.roundTrip(r.Context(), call{
		method: r.Method, path: r.URL.Path, query: r.URL.Query(),
		accept: r.Header.Get("Accept"), contentType: r.Header.Get("Content-Type"), body: body,
	})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(flushingWriter{w}, response.Body) // The client notices an answer that is cut short.
	return nil
}

type flushingWriter struct{ w http.ResponseWriter }

func (f flushingWriter) Write(data []byte) (int, error) {
	n, err := f.w.Write(data)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}
