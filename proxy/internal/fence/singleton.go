package fence

import (
	"context"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/singletons"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// isForeignSingleton says whether the object is a singleton and this is not the default shard, which alone stores it.
func (w *write) isForeignSingleton() bool {
	return singletons.IsDryRun(w.config, w.Assignments.Shard(), w.object())
}

// writeSingleton makes a write to a foreign singleton, and keeps the result as the shard's copy, so that the operator
// can read it back. The first write goes upstream through dryRun. Later ones are applied to the copy, which
// the API server does not have. Nothing is kept if the client itself has asked for a dry run.
func (w *write) writeSingleton(dryRun func() (*http.Response, error)) (*http.Response, error) {
	ctx := w.request.Context()
	if !w.bodyIsObject() || w.isRoot() {
		return dryRun()
	}
	stored, err := w.getSingleton(ctx)
	if apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err) { // The operator could not read a copy back either.
		return dryRun()
	}
	if err != nil {
		return nil, err
	}
	key := w.object()
	if current := w.Singletons.For(key, stored.Base); current != nil {
		return w.writeCopy(ctx, current)
	}

	asked := w.request.Clone(ctx)
	w.request.Header.Set("Accept", runtime.ContentTypeJSON)
	response, err := dryRun()
	if err != nil || !upstream.Succeeded(response) {
		return response, err
	}
	result := &singletons.Copy{Object: stored.Object, Deleted: true, Base: stored.Base}
	if !w.deletes() {
		if result.Object, err = readWhole(response); err != nil {
			return nil, err
		}
		result.Deleted = false
		if err := singletons.Answer(response, asked, result); err != nil {
			return nil, err
		}
	}
	// A copy of a child would have to move with its unit, so only shared objects are kept.
	if !w.submitted.dryRun && result.Object != nil && w.isShared(ctx, result) && w.isShared(ctx, stored) {
		w.Singletons.Replace(key, nil, result)
	}
	return response, nil
}

// getSingleton returns the stored object in the form of a copy, whose Object is nil if there is none.
func (w *write) getSingleton(ctx context.Context) (*singletons.Copy, error) {
	live, err := w.readLive(ctx, runtime.ContentTypeJSON, "")
	if err != nil || live.object == nil {
		return &singletons.Copy{}, err
	}
	object, err := singletons.Decode(live.object, wire.JSON)
	if err != nil {
		return nil, err
	}
	return &singletons.Copy{Object: object, Base: resourceversion.Parse(object.GetResourceVersion())}, nil
}

func readWhole(response *http.Response) (*unstructured.Unstructured, error) {
	codec, body, err := upstream.ReadObject(response)
	if err != nil {
		return nil, err
	}
	return singletons.Decode(body, codec)
}

func (w *write) linksOfCopy(c *singletons.Copy) []assignments.Ref {
	if c.Object == nil {
		return nil
	}
	return w.graph.Links(ownership.ObjectOf(c.Object))
}

func (w *write) isShared(ctx context.Context, c *singletons.Copy) bool {
	roots, err := w.graph.Roots(ctx, w.linksOfCopy(c))
	return err == nil && len(roots) == 0
}

// writeCopy applies a write to the shard's copy. The API server is only asked whether the caller may make it.
func (w *write) writeCopy(ctx context.Context, current *singletons.Copy) (*http.Response, error) {
	if err := w.Upstream.Authorize(ctx); err != nil {
		return nil, err
	}
	result, code, err := w.editCopy(current)
	if err != nil {
		return nil, err
	}
	in, err := w.intentOf(ctx, nil, w.linksOfCopy(result))
	if err != nil {
		return nil, err
	}
	if err := w.checkNow(in); err != nil {
		return nil, err
	}
	if !w.submitted.dryRun && w.isShared(ctx, result) && !w.Singletons.Replace(w.object(), current, result) {
		return nil, apierrors.NewConflict(w.GroupResource(), w.name, errors.New("the object has been modified; please try again"))
	}
	response := &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}}
	if result.Deleted { // The object is left out, since a caller who may delete it may not be allowed to read it.
		upstream.SetBody(response, wire.JSON.Status(&metav1.Status{Status: metav1.StatusSuccess}))
		return response, nil
	}
	return response, singletons.Answer(response, w.request, result)
}

func (w *write) editCopy(current *singletons.Copy) (result *singletons.Copy, code int, err error) {
	contentType := w.request.Header.Get("Content-Type")
	creates := w.Verb == "create" || w.Subresource == "" && strings.HasPrefix(contentType, string(types.ApplyYAMLPatchType))
	switch {
	case current.Deleted && current.Base != 0 && w.deletes(): // The stored object still exists, so a dry run of this delete would succeed too.
		return current, http.StatusOK, nil
	case current.Deleted && !creates:
		return nil, 0, apierrors.NewNotFound(w.GroupResource(), w.name)
	case !current.Deleted && w.Verb == "create":
		return nil, 0, apierrors.NewAlreadyExists(w.GroupResource(), w.name)
	case w.deletes():
		return &singletons.Copy{Object: current.Object, Deleted: true, Base: current.Base}, http.StatusOK, nil
	}
	if result, err = current.Edit(w.body, contentType); current.Deleted {
		return result, http.StatusCreated, err
	}
	return result, http.StatusOK, err
}
