package fence

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// errUnreadable is for a target of which nothing can be learnt: an Event for most operators, or the parent of
// a subresource that is all that the caller may use. Only what is submitted can be judged.
var errUnreadable = errors.New("the resource cannot be read")

// objectSubresources answer with the object itself, and honour a dry run.
var objectSubresources = []string{"status", "ephemeralcontainers", "resize", "approval"}

// infer finds the metadata of an object that nobody may get or list, from the answer to some other request.
// It returns nil if there is no such object.
func (w *write) infer(ctx context.Context) (*wire.Meta, error) {
	object := path.Join(w.CollectionPath(w.Namespace), w.name)
	ways := []func(context.Context) (*wire.Meta, error){w.emptyPatchOf(object)}
	switch {
	case w.Verb == "delete" && w.Subresource == "":
		ways = slices.Insert(ways, 0, w.dryRunDelete)
	case w.Subresource == "":
		ways = append(ways, w.dryRunChange)
	case slices.Contains(objectSubresources, w.Subresource):
		subresource := path.Join(object, w.Subresource)
		ways = append(ways, w.getOf(subresource), w.emptyPatchOf(subresource), w.dryRunChange)
	}
	for _, way := range ways {
		if meta, err := way(ctx); !errors.Is(err, errUnreadable) {
			return meta, err
		}
	}
	return nil, errUnreadable
}

func (w *write) getOf(subresource string) func(context.Context) (*wire.Meta, error) {
	return w.ifAllowed(func(ctx context.Context) *http.Request {
		return apirequest.NewRequest(ctx, http.MethodGet, subresource, nil, upstream.AcceptMetadata)
	})
}

// emptyPatchOf shows the object as it is stored. Even a server that ignores dry runs has nothing to change.
func (w *write) emptyPatchOf(target string) func(context.Context) (*wire.Meta, error) {
	return w.ifAllowed(func(ctx context.Context) *http.Request {
		request := apirequest.NewRequest(ctx, http.MethodPatch, target, url.Values{"dryRun": {metav1.DryRunAll}}, upstream.AcceptMetadata)
		request.Header.Set("Content-Type", string(types.MergePatchType))
		apirequest.SetBody(request, []byte("{}"))
		return request
	})
}

// ifAllowed makes a request that the client did not ask for, so its refusal says nothing about the client's.
// A failure that may pass is an error all the same: the next way might show less of the object.
func (w *write) ifAllowed(request func(context.Context) *http.Request) func(context.Context) (*wire.Meta, error) {
	return func(ctx context.Context) (*wire.Meta, error) {
		meta, err := readAsAnyone(ctx, func(ctx context.Context) (*wire.Meta, error) { return w.objectFrom(request(ctx)) })
		if err != nil && !apirequest.IsAbsent(err, w.name) && apirequest.StatusOf(err).Code < http.StatusTooManyRequests {
			return nil, errUnreadable
		}
		return meta, err
	}
}

// dryRunChange shows the object as the update or patch would leave it. Links that the write removes stay unknown.
func (w *write) dryRunChange(ctx context.Context) (*wire.Meta, error) {
	if w.Verb != "update" && w.Verb != "patch" {
		return nil, errUnreadable
	}
	if err := w.checkHonoursDryRuns(ctx); err != nil {
		return nil, err
	}
	return w.objectFrom(w.rehearsal(ctx))
}

// dryRunDelete asks to orphan the object's dependents. That takes a finalizer, so the API server answers
// with the object, where it would otherwise give only a Status.
func (w *write) dryRunDelete(ctx context.Context) (*wire.Meta, error) {
	if err := w.checkHonoursDryRuns(ctx); err != nil {
		return nil, err
	}
	options := url.Values{"dryRun": {metav1.DryRunAll}, "propagationPolicy": {string(metav1.DeletePropagationOrphan)}}
	return w.objectFrom(apirequest.NewRequest(ctx, http.MethodDelete, path.Join(w.CollectionPath(w.Namespace), w.name), options, upstream.AcceptMetadata))
}

// dryRunDeleteCollection stands in for a list, since it answers with the objects that it would delete.
func (w *write) dryRunDeleteCollection(ctx context.Context, selectors url.Values) ([]*wire.Meta, error) {
	if err := w.checkHonoursDryRuns(ctx); errors.Is(err, errUnreadable) {
		return nil, apierrors.NewForbidden(w.GroupResource(), w.name,
			fmt.Errorf("shardgate must read %s to tell whose they are: grant the proxy list on them", w.GroupResource()))
	} else if err != nil {
		return nil, err
	}
	request := apirequest.NewRequest(ctx, http.MethodDelete, w.CollectionPath(w.Namespace), selectors, runtime.ContentTypeJSON)
	apirequest.SetQuery(request, "dryRun", metav1.DryRunAll)
	return w.listFrom(request)
}

// objectFrom returns the object that a request is answered with, or nil if the request would create it.
func (w *write) objectFrom(request *http.Request) (*wire.Meta, error) {
	response, err := upstream.Send(w.Upstream.Multiplexed, request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusCreated {
		return nil, nil
	}
	meta, err := readMeta(response)
	if err == nil && meta.Name != w.name {
		return nil, errUnreadable
	}
	return meta, err
}

// checkHonoursDryRuns returns errUnreadable unless a write that is not yet judged can safely be tried.
// An extension server may ignore the dry run and carry the write out. A storage version in discovery
// is the mark of Kubernetes' own storage code, which does not.
func (w *write) checkHonoursDryRuns(ctx context.Context) error {
	request := apirequest.NewRequest(apirequest.AsProxy(ctx), http.MethodGet, path.Join("/", w.APIPrefix, w.APIGroup, w.APIVersion), nil, runtime.ContentTypeJSON)
	response, err := upstream.Send(w.Upstream.Multiplexed, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var served metav1.APIResourceList
	if err := json.NewDecoder(response.Body).Decode(&served); err != nil {
		return fmt.Errorf("reading the resources at %s: %w", request.URL.Path, err)
	}
	if !slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == w.Resource && r.StorageVersionHash != "" }) {
		return errUnreadable
	}
	return nil
}

// rootByName stands in for a root that cannot be read. Its name is enough to find its assignment.
func (w *write) rootByName() *storedObject {
	meta := &wire.Meta{}
	meta.Namespace, meta.Name = w.Namespace, w.name
	root := w.storedFrom(meta)
	if root.UID = w.Assignments.RootState(root.Links[0]).UID; root.UID == "" {
		root.UID = "unknown" // it may exist, so it is refused as unassigned and not taken for an orphan
	}
	return root
}
