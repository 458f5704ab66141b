package fence

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// storedObject is the object that a write is aimed at, as the API server has it.
type storedObject struct {
	visibility.Subject
	resourceVersion string
}

func (w *write) storedFrom(meta *wire.Meta) *storedObject {
	return &storedObject{Subject: w.graph.Subject(w.rootKind, meta), resourceVersion: meta.ResourceVersion}
}

// findStored sets w.stored, from an open watch if it can and otherwise from a live read.
// It has nothing to do for a create, or for a delete whose object has just been read.
func (w *write) findStored(ctx context.Context) (err error) {
	if w.Name == "" || w.stored != nil {
		return nil
	}
	seen, watched := w.Views.Object(w.GroupResource(), w.Namespace, w.name)
	if watched = watched && seen.Version != 0; watched {
		w.stored = &storedObject{Subject: seen.Subject, resourceVersion: strconv.FormatUint(seen.Version, 10)}
		if w.mayBeAimedAt(w.stored) {
			return nil
		}
	}
	w.stored, err = w.readStored(ctx)
	switch {
	case errors.Is(err, errUnreadable) && watched && w.deletes():
		return err // The object is known to have another version, and a delete has no body to be checked by instead.
	case errors.Is(err, errUnreadable):
		return nil
	case err == nil && w.stored == nil && !w.submitted.mayCreate:
		// If the write were forwarded, it could hit an object that another shard creates meanwhile.
		return apierrors.NewNotFound(w.GroupResource(), w.name)
	}
	return err
}

// mayBeAimedAt is false if the write names another version of the object, in which case a watch may be lagging.
// It is also false for an update that names no version, since that replaces whatever is stored.
func (w *write) mayBeAimedAt(stored *storedObject) bool {
	if w.deletes() {
		return meets(stored, w.submitted.deleteOptions.Preconditions)
	}
	if named := w.submitted.resourceVersion; named != "" {
		return named == stored.resourceVersion
	}
	return w.Verb != "update" || !w.submitted.mayCreate
}

// readStored reads the object live. It returns nil if there is no such object.
func (w *write) readStored(ctx context.Context) (*storedObject, error) {
	meta, err := w.readMetadata(ctx)
	switch {
	case err == nil && meta != nil:
		return w.storedFrom(meta), nil
	case err == nil, kinds.IsAbsent(err, w.name):
		return nil, nil
	case errors.Is(err, errUnreadable) && w.isRoot():
		return w.rootByName(), nil
	}
	return nil, err
}

// readMetadata gets or lists the object. If neither is allowed, it infers the metadata from a dry run.
func (w *write) readMetadata(ctx context.Context) (*wire.Meta, error) {
	acceptList := upstream.AcceptMetadataList
	if w.isEvent() && w.Verb != "deletecollection" { // Most operators write many Events and may read none.
		acceptList = ""
	}
	live, err := w.readLive(ctx, upstream.AcceptMetadata, acceptList)
	switch {
	case err == nil && live.object == nil:
		return nil, nil
	case err == nil:
		return wire.JSON.Object(live.object)
	case apierrors.IsForbidden(err) && w.Verb == "deletecollection":
		selected, err := w.dryRunDeleteCollection(ctx, selectName(w.name))
		if len(selected) == 0 {
			return nil, err
		}
		return selected[0], nil
	case apierrors.IsForbidden(err) && live.listed:
		return w.infer(ctx)
	case live.listed:
		return nil, err
	case apierrors.IsForbidden(err), apierrors.IsMethodNotSupported(err),
		apierrors.IsNotFound(err) && w.Subresource != "" && !w.isRoot(): // The server has the subresource, but no path for its parent.
		return nil, errUnreadable
	}
	return nil, err
}

// liveRead is the result of readLive.
type liveRead struct {
	// object is JSON, or nil if there is no such object.
	object []byte
	// date is the API server's Date header.
	date string
	// listed says that the get was forbidden, so the result or the error is that of a list.
	listed bool
}

// readLive gets the object. If that is forbidden, it lists the object by name, unless acceptList is empty.
func (w *write) readLive(ctx context.Context, accept, acceptList string) (live liveRead, err error) {
	response, err := upstream.SendAsProxyOrCaller(w.Upstream.Dedicated, apirequest.NewRequest(ctx, http.MethodGet, w.objectPath(), nil, accept))
	if live.listed = apierrors.IsForbidden(err) && acceptList != ""; live.listed {
		list := apirequest.NewRequest(ctx, http.MethodGet, w.CollectionPath(w.Namespace), selectName(w.name), acceptList)
		response, err = upstream.SendAsProxyOrCaller(w.Upstream.Dedicated, list)
	}
	if kinds.IsAbsent(err, w.name) {
		return live, nil
	}
	if err != nil {
		return live, err
	}
	defer response.Body.Close()
	live.date = response.Header.Get("Date")
	if _, live.object, err = upstream.ReadObject(response); err != nil || !live.listed {
		return live, err
	}
	var list struct {
		Items []json.RawMessage `json:"items"`
	}
	if err := decodeAnswer(live.object, &list); err != nil {
		return live, err
	}
	live.object = nil
	if len(list.Items) > 0 {
		live.object = list.Items[0]
	}
	return live, nil
}

func selectName(name string) url.Values {
	return url.Values{"fieldSelector": {fields.OneTermEqualSelector("metadata.name", name).String()}}
}
