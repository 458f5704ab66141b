package overlay

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
)

// request is what the client asks of a resource.
type request struct {
	verb        string
	resource    *resource
	key         Key
	subresource string
	query       url.Values
	// body is JSON, whatever mediaType the client sent it in.
	body      []byte
	mediaType string
	// manager is the name of the client as a field manager.
	manager string
	// metadataOnly is set if the client asks for PartialObjectMetadata.
	metadataOnly bool
	// dryRun is set if the client itself asks for a dry run, whose result is not kept.
	dryRun bool
}

func keyOf(info *apirequest.RequestInfo) Key {
	return Key{GroupResource: schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}, Namespace: info.Namespace, Name: info.Name}
}

// isReview says whether a request only asks who someone is or what they may do. The API server stores no such object.
func isReview(info *apirequest.RequestInfo) bool {
	return info.APIGroup == "authorization.k8s.io" || info.APIGroup == "authentication.k8s.io"
}

func (o *Overlay) newRequest(r *http.Request, info *apirequest.RequestInfo) (*request, error) {
	req := &request{verb: info.Verb, key: keyOf(info), subresource: info.Subresource, query: r.URL.Query()}
	var err error
	if req.resource, err = o.resources.find(r.Context(), req.key.WithVersion(info.APIVersion)); err != nil {
		return nil, err
	}
	if req.subresource != "" && !req.resource.subresources.Has(req.subresource) {
		return nil, errNotServed
	}
	if req.body, req.mediaType, err = bodyAsJSON(r); err != nil {
		return nil, err
	}
	program, _, _ := strings.Cut(r.UserAgent(), "/")
	req.manager = cmp.Or(req.query.Get("fieldManager"), program)
	req.metadataOnly = strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")
	req.dryRun = req.query.Has("dryRun")
	return req, nil
}

// writeOptions returns the parameters of a write that still apply when it is sent with another verb.
func (r *request) writeOptions() url.Values {
	options := url.Values{}
	for _, name := range []string{"fieldManager", "fieldValidation"} {
		if r.query.Has(name) {
			options[name] = r.query[name]
		}
	}
	return options
}

func (r *request) notFound() error { return apierrors.NewNotFound(r.key.GroupResource, r.key.Name) }

// typeMeta returns the kind and version of the objects that the client expects.
func (r *request) typeMeta() metav1.TypeMeta {
	if r.metadataOnly {
		return metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "PartialObjectMetadata"}
	}
	return metav1.TypeMeta{APIVersion: r.resource.GroupVersion().String(), Kind: r.resource.kind.Kind}
}

// present encodes an object in the form that the client asked for. An object that was written in another version of
// its API is relabelled and not converted, because only stored objects can be converted.
func (r *request) present(object *unstructured.Unstructured) []byte {
	typeMeta := r.typeMeta()
	fields := map[string]any{"apiVersion": typeMeta.APIVersion, "kind": typeMeta.Kind}
	for name, value := range object.Object {
		if fields[name] == nil && (name == "metadata" || !r.metadataOnly) {
			fields[name] = value
		}
	}
	return encodeObject(&unstructured.Unstructured{Object: fields})
}
