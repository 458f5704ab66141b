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
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/singletons"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

func (w *write) singletonKey() singletons.Key {
	return singletons.Key{Resource: w.GroupResource(), Namespace: w.Namespace, Name: w.name}
}

// isDryRun says whether the object is a singleton that only another shard really writes.
func (w *write) isDryRun() bool {
	return singletons.IsDryRun(w.config, w.Assignments.Shard(), w.singletonKey())
}

// writeSingleton keeps the result of a write that is only a dry run, so that the shard can read it back.
// The first write is sent by dryRun. Later ones build on the shard's copy, which the API server does not have.
// The result of a trial, which is a dry run by the client's own wish, is not kept.
func (w *write) writeSingleton(trial bool, dryRun func() (*http.Response, error)) (*http.Response, error) {
	ctx := w.request.Context()
	if w.Subresource != "" && w.Subresource != "status" || w.rootKind.Kind != "" {
		return dryRun()
	}
	stored, err := readAsAnyone(ctx, w.getSingleton)
	if apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err) { // then it cannot be read back either
		return dryRun()
	}
	if err != nil {
		return nil, err
	}
	key := w.singletonKey()
	if current := w.Singletons.Over(key, stored.Base); current != nil {
		return w.writeCopy(ctx, current, trial)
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
	if !trial && result.Object != nil && w.isShared(ctx, result) && w.isShared(ctx, stored) {
		w.Singletons.Replace(key, nil, result)
	}
	return response, nil
}

func (w *write) deletes() bool { return w.Verb == "delete" || w.Verb == "deletecollection" }

// getSingleton returns the stored object. If there is none, its Object is nil.
func (w *write) getSingleton(ctx context.Context) (*singletons.Copy, error) {
	request := apirequest.NewRequest(ctx, http.MethodGet, w.CollectionPath(w.Namespace)+"/"+w.name, nil, runtime.ContentTypeJSON)
	response, err := upstream.Send(w.Upstream.Dedicated, request)
	if apirequest.IsAbsent(err, w.name) {
		return &singletons.Copy{}, nil
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	object, err := readWhole(response)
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

func (w *write) linksOf(c *singletons.Copy) []assignments.Ref {
	if c.Object == nil {
		return nil
	}
	return w.graph.Links(ownership.ObjectOf(c.Object))
}

func (w *write) isShared(ctx context.Context, c *singletons.Copy) bool {
	roots, err := w.graph.Roots(ctx, w.linksOf(c))
	return err == nil && len(roots) == 0
}

// writeCopy answers a write to a copy. Nothing goes upstream but the question whether the caller may make it.
func (w *write) writeCopy(ctx context.Context, current *singletons.Copy, trial bool) (*http.Response, error) {
	if err := w.Upstream.Authorize(ctx); err != nil {
		return nil, err
	}
	result, code, err := w.editCopy(current)
	if err != nil {
		return nil, err
	}
	ticket, err := w.admit(ctx, nil, w.linksOf(result), nil)
	if err != nil {
		return nil, err
	}
	ticket.End()
	if !trial && w.isShared(ctx, result) && !w.Singletons.Replace(w.singletonKey(), current, result) {
		return nil, apierrors.NewConflict(w.GroupResource(), w.name, errors.New("the object has been modified; please try again"))
	}
	response := &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}}
	if result.Deleted { // a caller that may delete need not be one that may read
		upstream.SetBody(response, wire.JSON.Status(&metav1.Status{Status: metav1.StatusSuccess}))
		return response, nil
	}
	return response, singletons.Answer(response, w.request, result)
}

func (w *write) editCopy(current *singletons.Copy) (result *singletons.Copy, code int, err error) {
	contentType := w.request.Header.Get("Content-Type")
	creates := w.Verb == "create" || w.Subresource == "" && strings.HasPrefix(contentType, string(types.ApplyYAMLPatchType))
	switch {
	case current.Deleted && current.Base != 0 && w.deletes(): // the dry run would find the stored object again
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
