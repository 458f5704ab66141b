package view

import (
	"fmt"
	"net/http"

	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// Get is the transport for a get of one object. It turns a hidden one into NotFound.
func (s *Server) Get(r *http.Request) (*http.Response, error) {
	revision := s.Registry.currentRevision()
	reading, err := s.newReading(r.Context())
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
		return nil, reading.failure(err)
	}
	meta, err := codec.Object(body)
	if err != nil {
		return nil, fmt.Errorf("the API server's answer cannot be filtered: %w", err)
	}
	got := reading.object(meta)
	sight, err := reading.graph.Look(r.Context(), got.Subject, reading.began)
	if err != nil {
		return nil, reading.failure(err)
	}
	if !sight.Visible {
		return nil, reading.call.NotFound(reading.call.Name, fmt.Sprintf("it is not in shard %q", s.Assignments.Shard()))
	}
	s.Registry.issue(queryOf(reading.call, nil), got.version, issue{revision: revision})
	if strip {
		body = (&wire.Columns{StripRowObjects: true}).Dress(body)
	}
	upstream.SetBody(response, body)
	return response, nil
}
