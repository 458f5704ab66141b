package view

import (
	"fmt"
	"net/http"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// Get is the http.RoundTripper function for a get of one object. It turns a hidden object into NotFound.
func (s *Server) Get(r *http.Request) (*http.Response, error) {
	generation := s.Registry.versions.currentGeneration()
	read, err := s.newReadRequest(r.Context())
	if err != nil {
		return nil, err
	}
	out, parameters := filterable(r), r.URL.Query()
	strip := keepRowMetadata(parameters)
	out.URL.RawQuery = parameters.Encode()
	response, err := s.Upstream.Dedicated.RoundTrip(out)
	if err != nil || !upstream.Succeeded(response) {
		return response, err
	}
	codec, body, err := upstream.ReadObject(response)
	if err != nil {
		return nil, read.countLimit(err)
	}
	meta, err := codec.Object(body)
	if err != nil {
		return nil, fmt.Errorf("the API server's answer cannot be filtered: %w", err)
	}
	got := read.object(meta)
	sight, err := read.graph.Look(r.Context(), got.Subject, read.began)
	if err != nil {
		return nil, read.countLimit(err)
	}
	if !sight.Visible {
		object := assignments.Object{Resource: read.info.GroupResource(), Namespace: read.info.Namespace, Name: read.info.Name}
		s.HiddenReads.Note(object, got.Root, read.graph.RootsOf(sight.Chain))
		return nil, read.info.NotFound(read.info.Name, fmt.Sprintf("it is not in shard %q", s.Assignments.Shard()))
	}
	s.Registry.versions.recordServed(queryOf(read.info, nil), got.version, servedBy{generation: generation})
	if strip {
		body = (&wire.Columns{StripRowObjects: true}).Apply(body)
	}
	upstream.SetBody(response, body)
	return response, nil
}
