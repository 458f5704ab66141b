package view

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// List answers a list, and keeps its view for the watch that may follow.
func (s *Server) List(w http.ResponseWriter, r *http.Request) {
	read, err := s.newReadRequest(r.Context())
	if err != nil {
		apirequest.WriteError(w, err)
		return
	}
	out, parameters := filterable(r), r.URL.Query()
	options := wire.ListOptions{StripRowObjects: keepRowMetadata(parameters)}
	acceptsStale := makeConsistent(parameters)
	out.URL.RawQuery = parameters.Encode()

	v := read.viewOfPage(queryOf(read.info, parameters), parameters.Get("continue"))
	kept := false
	defer func() {
		if !kept {
			s.Registry.store.discard(v)
		}
	}()
	response, err := read.sendList(out, v, acceptsStale)
	if err != nil {
		apirequest.WriteError(w, err)
		return
	}
	defer func() { _ = response.Body.Close() }()
	if !upstream.Succeeded(response) {
		s.relayError(w, r, response)
		return
	}
	s.Registry.lists.accepted(v)
	client := &listWriter{clientWriter: clientWriter{ResponseWriter: w, metrics: s.Metrics}, response: response}
	page, err := read.filterList(r.Context(), v, client, response, options)
	if err != nil {
		if err = read.countLimit(err); r.Context().Err() == nil {
			s.Log.Warn("a list failed", "resource", read.info.Resource, "cause", err)
		}
		if client.started {
			panic(http.ErrAbortHandler) // The client must not take half a list for a whole one.
		}
		apirequest.WriteError(w, err)
		return
	}
	// This is in time for the client's next request, because the response does not end until the handler returns.
	s.Registry.lists.finishPage(v, resourceversion.Parse(page.ResourceVersion), page.Continue)
	kept = true
}

// sendList gets the API server's answer to a consistent list, by a shortcut if there is one. acceptsStale says that the client asked
// for less, as informers do. Other lists with a selector mostly have few objects, so they go upstream as they are, and so do pages.
func (r *readRequest) sendList(out *http.Request, v *view, acceptsStale bool) (*http.Response, error) {
	ctx, parameters := out.Context(), out.URL.Query()
	usual := !slices.ContainsFunc([]string{"limit", "continue", "resourceVersion", "resourceVersionMatch", "sendInitialEvents"}, parameters.Has)
	if !usual || !acceptsStale && v.query.hasSelector() {
		return r.Upstream.Dedicated.RoundTrip(out)
	}
	var version url.Values
	if acceptsStale {
		version = r.freshCache(ctx, v)
	}
	if response := r.listOwnObjects(ctx, v, version, out.Header.Get("Accept")); response != nil {
		return response, nil
	}
	if version != nil {
		cached := out.Clone(ctx)
		maps.Copy(parameters, version)
		cached.URL.RawQuery = parameters.Encode()
		response, err := upstream.Send(r.Upstream.Dedicated, cached)
		if err == nil {
			return response, nil
		}
		r.giveUp(ctx, byCache, v.query, err)
	}
	return r.Upstream.Dedicated.RoundTrip(out)
}

// viewOfPage returns a new view for the first page of a list, and that same view for the later pages.
func (r *readRequest) viewOfPage(q query, token string) *view {
	if token == "" {
		return r.beginView(q)
	}
	if v := r.Registry.lists.takePage(q, token); v != nil {
		return v
	}
	// What the earlier pages held is unknown, so no watch can follow this list.
	v := r.beginView(q)
	r.Registry.store.discard(v)
	v.generation = noGeneration
	return v
}

// makeConsistent turns "any version" and "not older than" into "the latest", which satisfies both.
// A relist from a stale cache could show a root without the children that its last shard made. It says whether it changed anything.
func makeConsistent(parameters url.Values) bool {
	version, match := parameters.Get("resourceVersion"), parameters.Get("resourceVersionMatch")
	paged := resourceversion.Parse(parameters.Get("limit")) > 0
	switch {
	case parameters.Get("continue") != "", match != "" && (match != "NotOlderThan" || version == ""):
		return false
	case version == "0":
		parameters.Del("limit") // The watch cache would have ignored it.
	case resourceversion.Parse(version) == 0, match == "" && paged: // The version is invalid, or is meant exactly.
		return false
	}
	parameters.Del("resourceVersion")
	parameters.Del("resourceVersionMatch")
	return true
}

// filterList copies the visible items of a list to dst, and records every item in the view.
func (r *readRequest) filterList(ctx context.Context, v *view, dst io.Writer, response *http.Response, options wire.ListOptions) (wire.ListMeta, error) {
	codec, err := upstream.Open(response)
	if err != nil {
		return wire.ListMeta{}, err
	}
	return codec.FilterList(dst, response.Body, func(meta *wire.Meta) (bool, error) {
		item := r.object(meta)
		sight, err := r.look(ctx, item.Subject, r.began)
		if err != nil {
			return false, err
		}
		v.mu.Lock()
		v.state.recordListed(item, sight)
		v.mu.Unlock()
		return sight.Visible, nil
	}, options)
}

// listWriter sends the headers only with the first bytes of the body, so that an early failure can still be answered with a Status.
type listWriter struct {
	clientWriter
	response *http.Response
	started  bool
}

func (w *listWriter) Write(data []byte) (int, error) {
	if !w.started {
		w.started = true
		copyHeaders(w, w.response)
		w.WriteHeader(w.response.StatusCode)
	}
	return w.clientWriter.Write(data)
}
