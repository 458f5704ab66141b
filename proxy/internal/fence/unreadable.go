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

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// errUnreadable means that nothing can be learnt of the stored object, so only the request's body can be checked.
// For most operators that is true of Events, and of the parent of a subresource that is all that they may use.
var errUnreadable = errors.New("the resource cannot be read")

// objectSubresources answer with the object itself, and honour a dry run.
var objectSubresources = []string{"status", "ephemeralcontainers", "resize", "approval"}

// inference is one way to learn an object's metadata. It returns errUnreadable if the next way should be tried.
type inference func(context.Context) (*wire.Meta, error)

// infer finds the metadata of an object that neither the proxy nor the caller may get or list,
// from the answer to some other request. It returns nil if there is no such object.
func (w *write) infer(ctx context.Context) (*wire.Meta, error) {
	inferences := []inference{w.ifAllowed(emptyPatch(ctx, w.objectPath()))}
	switch {
	case w.Verb == "delete" && w.Subresource == "":
		inferences = slices.Insert(inferences, 0, w.dryRunDelete)
	case w.Subresource == "":
		inferences = append(inferences, w.dryRunChange)
	case slices.Contains(objectSubresources, w.Subresource):
		subresource := w.objectPath() + "/" + w.Subresource
		get := apirequest.NewRequest(ctx, http.MethodGet, subresource, nil, upstream.AcceptMetadata)
		inferences = append(inferences, w.ifAllowed(get), w.ifAllowed(emptyPatch(ctx, subresource)), w.dryRunChange)
	}
	for _, try := range inferences {
		if meta, err := try(ctx); !errors.Is(err, errUnreadable) {
			return meta, err
		}
	}
	return nil, errUnreadable
}

// emptyPatch is answered with the object as it is stored. It changes nothing, even on a server that ignores dry runs.
func emptyPatch(ctx context.Context, target string) *http.Request {
	request := apirequest.NewRequest(ctx, http.MethodPatch, target, url.Values{"dryRun": {metav1.DryRunAll}}, upstream.AcceptMetadata)
	request.Header.Set("Content-Type", string(types.MergePatchType))
	apirequest.SetBody(request, []byte("{}"))
	return request
}

// ifAllowed sends a request that the client did not make, so a refusal of it says nothing about the client's write.
// A 429 or a 5xx is still an error, because it may pass, and the next inference might show less of the object.
func (w *write) ifAllowed(request *http.Request) inference {
	return func(context.Context) (*wire.Meta, error) {
		meta, err := w.objectFrom(upstream.SendAsProxyOrCaller, request)
		if err != nil && !kinds.IsAbsent(err, w.name) && apirequest.StatusOf(err).Code < http.StatusTooManyRequests {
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
	return w.objectFrom(upstream.Send, w.dryRunRequest(ctx, upstream.AcceptMetadata))
}

// dryRunDelete shows the stored object. It asks to orphan the object's dependents, which takes a finalizer,
// so that the API server answers with the object and not just with a Status.
func (w *write) dryRunDelete(ctx context.Context) (*wire.Meta, error) {
	if err := w.checkHonoursDryRuns(ctx); err != nil {
		return nil, err
	}
	options := url.Values{"dryRun": {metav1.DryRunAll}, "propagationPolicy": {string(metav1.DeletePropagationOrphan)}}
	return w.objectFrom(upstream.Send, apirequest.NewRequest(ctx, http.MethodDelete, w.objectPath(), options, upstream.AcceptMetadata))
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
	return w.itemsFrom(upstream.Send, request)
}

// objectFrom returns the object that a request is answered with, or nil if the request would create it.
func (w *write) objectFrom(send sender, request *http.Request) (*wire.Meta, error) {
	response, err := send(w.Upstream.Multiplexed, request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusCreated {
		return nil, nil
	}
	codec, body, err := upstream.ReadObject(response)
	if err != nil {
		return nil, err
	}
	meta, err := codec.Object(body)
	if err == nil && meta.Name != w.name {
		return nil, errUnreadable
	}
	return meta, err
}

// checkHonoursDryRuns returns errUnreadable unless it is safe to try a write that the fence has not yet allowed.
// An extension server may ignore the dry run and carry the write out. Kubernetes' own storage code
// never does, and a resource that uses that code has a storageVersionHash in discovery.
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
		root.UID = "unknown" // The root may exist, so it must be refused as unassigned, and not be taken for absent.
	}
	return root
}
