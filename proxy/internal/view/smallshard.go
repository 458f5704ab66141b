package view

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

const (
	// acceptCheapMetadata asks for the form of a list that costs the API server the least.
	acceptCheapMetadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + upstream.AcceptMetadataList
	// maxOwnList is the most that a list can have of a small shard's objects. They are held until the last has come.
	maxOwnList = 8 << 20
)

var (
	errNotSmall = errors.New("the shard sees too many of these objects")
	errInexact  = errors.New("the API server did not return the version that was asked for")
)

// ownObjects are the objects that a small shard sees, out of a list of which only the metadata has been read.
type ownObjects struct {
	*readRequest
	view    *view
	version uint64         // of the list
	places  map[*entry]int // where each comes among the visible objects
	cheap   selection      // of all of them

	mu      sync.Mutex // guards missing, and is held while an object is passed on
	missing map[*entry]struct{}
}

// findOwnObjects reads a list of metadata into a view, as if the client had been sent nothing.
// It fails if fetching the visible objects would cost about as much as listing all.
func (r *readRequest) findOwnObjects(ctx context.Context, v *view, metadata *http.Response) (*ownObjects, error) {
	own := &ownObjects{readRequest: r, view: v, places: map[*entry]int{}, missing: map[*entry]struct{}{}}
	list, err := readItems(metadata, nil, func(item *wire.Item) error {
		listed := r.object(item.Meta)
		sight, err := r.look(ctx, listed.Subject, r.began)
		if err != nil {
			return err
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		if e := v.state.put(listed, visibility.Sight{Chain: sight.Chain}); sight.Visible {
			own.places[e], own.missing[e] = len(own.places), struct{}{}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if own.version = resourceversion.Parse(list.ResourceVersion); own.version == 0 || list.Continue != "" {
		return nil, errInexact
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if own.cheap = v.state.selectObjects(v.query, own.missing); 2*own.cheap.cost > len(v.state.entries) {
		return nil, errNotSmall
	}
	return own, nil
}

// fetch passes each object to take, once, at the very version that the metadata had. It asks the watch cache first.
// An object that is older there, or has since changed or been deleted, is then read as it was at the version of the list.
func (o *ownObjects) fetch(ctx context.Context, accept string, codec wire.Codec, take func(place int, item *wire.Item) error) error {
	read := func(response *http.Response) error {
		_, err := readItems(response, codec, func(item *wire.Item) error {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.view.mu.Lock()
			e := o.view.state.find(item.Meta.Namespace, item.Meta.Name)
			_, missing := o.missing[e]
			matches := missing && e.version != 0 && e.version == resourceversion.Parse(item.Meta.ResourceVersion)
			o.view.mu.Unlock()
			if !matches {
				return nil
			}
			delete(o.missing, e)
			return take(o.places[e], item)
		})
		return err
	}
	if err := o.listEach(ctx, o.cheap.lists, fromCache(), accept, read); err != nil || len(o.missing) == 0 {
		return err
	}
	o.view.mu.Lock()
	rest := o.view.state.selectObjects(o.view.query, o.missing)
	o.view.mu.Unlock()
	if err := o.listEach(ctx, rest.lists, exactly(o.version), accept, read); err != nil || len(o.missing) == 0 {
		return err
	}
	return errInexact
}

// listOwnObjects answers an unpaged list with the objects that the shard sees, and records the others in the view.
// It returns nil, and leaves the view empty, if the list must be read in full. version has the parameters that make it consistent.
func (r *readRequest) listOwnObjects(ctx context.Context, v *view, version url.Values, accept string) *http.Response {
	if listAccept(accept) != accept || !r.mayTry(byMetadata, v) {
		return nil
	}
	response, err := r.assembleList(ctx, v, version, accept)
	if err != nil {
		r.giveUp(ctx, byMetadata, v.query, err)
		v.forgetObjects()
	}
	return response
}

func (r *readRequest) assembleList(ctx context.Context, v *view, version url.Values, accept string) (*http.Response, error) {
	// An empty list shows what the answer to the client's own request would look like.
	response, err := r.openList(ctx, r.Upstream.Multiplexed, v.query.ofNoObject(), fromCache(), accept)
	if err != nil {
		return nil, err
	}
	list, err := readItems(response, nil, func(*wire.Item) error { return errInexact })
	if err != nil {
		return nil, err
	}
	codec, err := wire.For(response.Header.Get("Content-Type"))
	if err != nil {
		return nil, err
	}
	metadata, err := r.openList(ctx, r.Upstream.Dedicated, v.query, version, acceptCheapMetadata)
	if err != nil {
		return nil, err
	}
	r.Registry.lists.accepted(v)
	own, err := r.findOwnObjects(ctx, v, metadata)
	if err != nil {
		return nil, err
	}
	items, size := make([][]byte, len(own.places)), 0
	err = own.fetch(ctx, accept, codec, func(place int, item *wire.Item) error {
		if size += len(item.Bytes); size > maxOwnList {
			return errNotSmall
		}
		items[place] = bytes.Clone(item.Bytes)
		return nil
	})
	if err != nil {
		return nil, err
	}
	list.ResourceVersion = strconv.FormatUint(own.version, 10)
	upstream.SetBody(response, list.Encode(items))
	return response, nil
}
