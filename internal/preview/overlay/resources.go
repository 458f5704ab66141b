package overlay

import (
	"context"
	"net/http"
	"path"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// resource is one version of a resource, as discovery describes it.
type resource struct {
	schema.GroupVersionResource
	kind         schema.GroupVersionKind
	subresources sets.Set[string]
}

// resources remembers what the API server has said about its resources.
type resources struct {
	upstream *upstream
	// known maps a schema.GroupVersionResource to its *resource.
	known sync.Map
	// converters maps a schema.GroupVersion to its managedfields.TypeConverter.
	converters sync.Map
}

func versionPath(version schema.GroupVersion) string {
	if version.Group == "" {
		return "/api/" + version.Version
	}
	return "/apis/" + version.String()
}

// find returns a NotFound error for a resource that is not served.
func (r *resources) find(ctx context.Context, name schema.GroupVersionResource) (*resource, error) {
	if known, found := r.known.Load(name); found {
		return known.(*resource), nil
	}
	var list metav1.APIResourceList
	if err := r.upstream.decode(ctx, call{method: http.MethodGet, path: versionPath(name.GroupVersion())}, &list); err != nil {
		return nil, err
	}
	found := &resource{GroupVersionResource: name, subresources: sets.New[string]()}
	for _, served := range list.APIResources {
		if served.Name == name.Resource {
			found.kind = name.GroupVersion().WithKind(served.Kind)
		} else if subresource, is := strings.CutPrefix(served.Name, name.Resource+"/"); is {
			found.subresources.Insert(subresource)
		}
	}
	if found.kind.Empty() {
		return nil, errNotServed
	}
	r.known.Store(name, found)
	return found, nil
}

var errNotServed = apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)

// path returns the path of a collection, or with a name and perhaps a subresource, that of an object.
func (r *resource) path(namespace string, rest ...string) string {
	if namespace != "" {
		namespace = "namespaces/" + namespace
	}
	return path.Join(versionPath(r.GroupVersion()), namespace, r.Resource, path.Join(rest...))
}

// hasStatus says whether the status is written apart from the rest.
func (r *resource) hasStatus() bool { return r.subresources.Has("status") }
