// Package apirequest classifies a request as the API server will, and remembers who sent it.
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

// Info is one request to the proxy.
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

// From returns the call that a context belongs to.
func From(ctx context.Context) *Info {
	if c, found := ctx.Value(contextKey{}).(*Info); found {
		return c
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
	// A path that something on the way might clean could reach another object than the one judged.
	segments := strings.Split(strings.TrimSuffix(r.URL.Path, "/"), "/")[1:]
	if slices.Contains(segments, "..") || slices.Contains(segments, ".") || slices.Contains(segments, "") && info.Subresource != "proxy" {
		return nil, apierrors.NewBadRequest("shardgate: the path has an empty or relative segment")
	}
	if info.APIGroup == "" && info.Resource == "namespaces" {
		info.Namespace = "" // the factory puts a Namespace inside itself
	}
	return info, nil
}

var methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions}

// WithInfo puts the Call in each request's context.
func WithInfo(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(methods, r.Method) {
			WriteError(w, apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, r.Method, schema.GroupResource{}, "", "", 0, false))
			return
		}
		info, err := Classify(r)
		if err != nil {
			WriteError(w, err)
			return
		}
		c := &Info{RequestInfo: *info, Caller: Caller{Identity: http.Header{}}}
		for name, values := range r.Header {
			if strings.HasPrefix(name, "Impersonate-") || name == "User-Agent" {
				c.Identity[name] = values
			}
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), contextKey{}, c)))
	})
}

// GroupResource is the resource that is called, in any version.
func (c *Info) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: c.APIGroup, Resource: c.Resource}
}

// CollectionPath is the path of the called resource in a namespace, or in all if that is empty.
func (c *Info) CollectionPath(namespace string) string {
	if namespace != "" {
		namespace = "namespaces/" + namespace
	}
	return path.Join("/", c.APIPrefix, c.APIGroup, c.APIVersion, namespace, c.Resource)
}

// NewRequest returns a request that the proxy makes on the way to answering the call in ctx.
func NewRequest(ctx context.Context, method, path string, query url.Values, accept string) *http.Request {
	r := &http.Request{Method: method, URL: &url.URL{Path: path, RawQuery: query.Encode()}, Header: http.Header{"Accept": {accept}}}
	return r.WithContext(ctx)
}

// IsSet reads a boolean parameter as the API server does: all but 0 and false is true.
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
