// Package apirequest classifies a request as the API server will, and records who sent it.
// It also reads request bodies, and words errors as a Status. Start with WithInfo.
package apirequest

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Info says what one request to the proxy asks for, and who sent it.
type Info struct {
	request.RequestInfo
	Caller
}

// Caller says whose credentials go upstream. The zero value has none.
type Caller struct {
	// Own is set for the holder of the proxy's token, who acts with the proxy's credentials.
	Own bool
	// Token is any other bearer token, which is forwarded as it is.
	Token string
	// Identity holds the impersonation headers and the user agent.
	Identity http.Header
}

// IsProxy says whether the API server takes the caller for the proxy itself.
func (c Caller) IsProxy() bool {
	for name := range c.Identity {
		if strings.HasPrefix(name, "Impersonate-") {
			return false
		}
	}
	return c.Own
}

type contextKey struct{}

// From returns the Info of the request that a context belongs to. Without one, it is empty and has no credentials.
func From(ctx context.Context) *Info {
	if info, found := ctx.Value(contextKey{}).(*Info); found {
		return info
	}
	return &Info{}
}

// AsProxy returns a context whose upstream requests carry the proxy's own credentials.
func AsProxy(ctx context.Context) context.Context {
	return context.WithValue(ctx, contextKey{}, &Info{RequestInfo: From(ctx).RequestInfo, Caller: Caller{Own: true}})
}

var classifier = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// Classify says what a request asks for.
func Classify(r *http.Request) (*request.RequestInfo, error) {
	info, err := classifier.NewRequestInfo(r)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	// If something on the way to the API server cleaned such a path, the request would reach another object than the one
	// that was checked. An empty segment is harmless after a proxy subresource, where the path is the Pod's or the Service's.
	segments := strings.Split(strings.TrimSuffix(r.URL.Path, "/"), "/")[1:]
	if slices.Contains(segments, "..") || slices.Contains(segments, ".") || slices.Contains(segments, "") && info.Subresource != "proxy" {
		return nil, apierrors.NewBadRequest("shardgate: the path has an empty or relative segment")
	}
	if info.APIGroup == "" && info.Resource == "namespaces" {
		info.Namespace = "" // A Namespace is cluster-scoped, but the factory gives it its own name as its namespace.
	}
	return info, nil
}

var methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions}

// WithInfo puts an Info in each request's context, and refuses a request that cannot be classified.
func WithInfo(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(methods, r.Method) {
			WriteError(w, apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, r.Method, schema.GroupResource{}, "", "", 0, false))
			return
		}
		classified, err := Classify(r)
		if err != nil {
			WriteError(w, err)
			return
		}
		info := &Info{RequestInfo: *classified, Caller: Caller{Identity: http.Header{}}}
		for name, values := range r.Header {
			if strings.HasPrefix(name, "Impersonate-") || name == "User-Agent" {
				info.Identity[name] = values
			}
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), contextKey{}, info)))
	})
}

// GroupResource is the requested resource, without its version.
func (i *Info) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: i.APIGroup, Resource: i.Resource}
}

// CollectionPath is the path of the requested resource in a namespace, or in all if that is empty.
func (i *Info) CollectionPath(namespace string) string {
	if namespace != "" {
		namespace = "namespaces/" + namespace
	}
	return path.Join("/", i.APIPrefix, i.APIGroup, i.APIVersion, namespace, i.Resource)
}

// NewRequest returns a request that the proxy makes in order to answer another. It is sent as the caller in ctx.
func NewRequest(ctx context.Context, method, path string, query url.Values, accept string) *http.Request {
	r := &http.Request{Method: method, URL: &url.URL{Path: path, RawQuery: query.Encode()}, Header: http.Header{"Accept": {accept}}}
	return r.WithContext(ctx)
}

// IsSet reads a boolean parameter as the API server does: any value but "0" and "false" is true.
func IsSet(parameters url.Values, name string) bool {
	value := parameters.Get(name)
	return parameters.Has(name) && value != "0" && !strings.EqualFold(value, "false")
}

// SetQuery sets one parameter of a request's query.
func SetQuery(r *http.Request, name, value string) {
	query := r.URL.Query()
	query.Set(name, value)
	r.URL.RawQuery = query.Encode()
}
