package view

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

const parallelFetches = 8

var errOtherEncoding = errors.New("the API server lists this resource in another encoding than it watches it")

// listAccept turns the Accept header of a watch or a list into that of a list with the same objects. It returns "" for a
// Table, which has rows instead, and for whatever else is not known.
func listAccept(accept string) string {
	const metadata = "as=PartialObjectMetadata"
	accept = strings.ReplaceAll(accept, metadata+";", metadata+"List;")
	if strings.Count(accept, "as=") != strings.Count(accept, metadata+"List;") || strings.Contains(accept, "v1beta1") || strings.Contains(accept, "stream=") {
		return ""
	}
	return accept
}

// fromCache and exactly say which version of the objects a list asks for.
func fromCache() url.Values { return url.Values{"resourceVersion": {anyVersion}} }

func exactly(version uint64) url.Values {
	return url.Values{"resourceVersion": {strconv.FormatUint(version, 10)}, "resourceVersionMatch": {"Exact"}}
}

// openList begins a list of q with the caller's credentials. options has its other parameters.
func (r *readRequest) openList(ctx context.Context, transport http.RoundTripper, q query, options url.Values, accept string) (*http.Response, error) {
	parameters := q.parameters()
	maps.Copy(parameters, options)
	parameters.Set("pretty", "false")
	return upstream.Send(transport, apirequest.NewRequest(ctx, http.MethodGet, r.info.CollectionPath(q.Namespace), parameters, accept))
}

// readItems reads and closes a list. If want is not nil, the list must be in that encoding.
func readItems(response *http.Response, want wire.Codec, each func(*wire.Item) error) (wire.List, error) {
	defer func() { _ = response.Body.Close() }()
	codec, err := upstream.Open(response)
	if err != nil {
		return wire.List{}, err
	}
	if want != nil && codec != want {
		return wire.List{}, errOtherEncoding
	}
	return wire.ReadItems(codec, response.Body, each)
}

// listEach makes several lists, a few at a time, and begins no more once one has failed. read must close the response.
// Those that have begun go on, so that an API server which admits only some of them still lets the reader advance.
func (r *readRequest) listEach(ctx context.Context, lists []query, options url.Values, accept string, read func(*http.Response) error) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	group, healthy := errgroup.WithContext(ctx)
	group.SetLimit(parallelFetches)
	for _, q := range lists {
		group.Go(func() error {
			if healthy.Err() != nil {
				return healthy.Err()
			}
			response, err := r.openList(ctx, r.Upstream.Multiplexed, q, options, accept) //nolint:bodyclose // read closes it.
			if err != nil {
				return err
			}
			return read(response)
		})
	}
	return group.Wait()
}
