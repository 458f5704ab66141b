package overlay

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
)

// guard is the only way to the API server. It lets plain reads pass, turns every other request into a dry run, and
// refuses a request for which a dry run would mean nothing. It trusts no other code of this package.
type guard struct {
	server    *url.URL
	transport http.RoundTripper
	// aggregated maps a schema.GroupVersion to whether another server than the API server answers for it.
	aggregated sync.Map
}

func newGuard(config *rest.Config) (*guard, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(config)
	return &guard{server: server, transport: transport}, err
}

// RoundTrip implements http.RoundTripper. The request's URL has only a path and a query.
func (g *guard) RoundTrip(r *http.Request) (*http.Response, error) {
	info, err := classify(r)
	if err != nil {
		return nil, err
	}
	if reason, err := g.objection(r, info); err != nil {
		return nil, err
	} else if reason != "" {
		return nil, refusalOf(info, reason).err()
	}
	out, query := r.Clone(r.Context()), r.URL.Query()
	if !isRead(r) {
		query.Set("dryRun", metav1.DryRunAll)
		if err := forceDryRunInBody(out, info); err != nil {
			return nil, err
		}
	}
	out.URL = &url.URL{Scheme: g.server.Scheme, Host: g.server.Host, Path: strings.TrimSuffix(g.server.Path, "/") + r.URL.Path, RawQuery: query.Encode()}
	out.Host = ""
	return g.transport.RoundTrip(out)
}

func isRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

// forceDryRunInBody rewrites the two bodies that have a dryRun of their own. The API server ignores the query of a
// delete that has a body. For an eviction it takes either, and fails if they differ.
func forceDryRunInBody(r *http.Request, info *apirequest.RequestInfo) error {
	options := &metav1.DeleteOptions{}
	var document runtime.Object
	switch {
	case r.Method == http.MethodDelete:
		document = options
	case info.Subresource == "eviction":
		document = &policyv1.Eviction{DeleteOptions: options}
	default:
		return nil
	}
	body, err := readBody(r)
	if err != nil {
		return err
	}
	if len(body) > 0 {
		if err := json.Unmarshal(body, document); err != nil {
			return apierrors.NewBadRequest(err.Error())
		}
	}
	if eviction, is := document.(*policyv1.Eviction); is {
		eviction.DeleteOptions = options // The body may have set it to null.
	}
	options.DryRun = []string{metav1.DryRunAll}
	if body, err = json.Marshal(document); err != nil {
		return err
	}
	r.Header.Set("Content-Type", runtime.ContentTypeJSON)
	r.ContentLength = int64(len(body))
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, err = r.GetBody()
	return err
}

var (
	writeMethods = sets.New(http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete)
	// documents are the first segments of the paths that may be read although they name no resource.
	documents = sets.New("api", "apis", "openapi", "version", "healthz", "livez", "readyz")
	// connections are the subresources that reach past the API server, with any method.
	connections = sets.New("exec", "attach", "portforward", "proxy")
	// writableSubresources are known to honour a dry run.
	writableSubresources = sets.New("", "status", "scale", "eviction", "approval", "resize", "ephemeralcontainers", "finalize")
)

// objection says why a request must not reach the API server, or is empty if it may.
func (g *guard) objection(r *http.Request, info *apirequest.RequestInfo) (string, error) {
	for name := range r.Header {
		if strings.HasPrefix(http.CanonicalHeaderKey(name), "Impersonate-") {
			return "it would act as another user", nil
		}
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch {
	case connections.Has(info.Subresource) || info.Verb == "proxy":
		return "it would reach a Pod, a Service or a node", nil
	case r.Header.Get("Upgrade") != "" && info.Verb != "watch":
		return "it would switch to another protocol", nil
	case info.Subresource == "token":
		return "it would issue a token", nil
	case isRead(r) && (info.IsResourceRequest || documents.Has(first)):
		return "", nil
	case !info.IsResourceRequest:
		return "it is not a request for a resource", nil
	case !writeMethods.Has(r.Method) || info.Verb == "watch" || !writableSubresources.Has(info.Subresource) || len(info.Parts) > 3:
		return "it cannot be made as a dry run", nil
	}
	switch aggregated, err := g.isAggregated(r.Context(), info); {
	case apierrors.IsForbidden(err):
		return "you may not get apiservices, which say whether this API honours a dry run", nil
	case err != nil:
		return "", err
	case aggregated:
		return "an aggregated API may ignore a dry run", nil
	}
	return "", nil
}

// isAggregated says whether the API server hands a request on to another server.
func (g *guard) isAggregated(ctx context.Context, info *apirequest.RequestInfo) (bool, error) {
	version := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
	if builtIn().IsVersionRegistered(version) || version.Group == "apiregistration.k8s.io" {
		return false, nil
	}
	if known, found := g.aggregated.Load(version); found {
		return known.(bool), nil
	}
	var registration struct {
		Spec struct {
			Service *struct{} `json:"service"`
		} `json:"spec"`
	}
	path := "/apis/apiregistration.k8s.io/v1/apiservices/" + version.Version + "." + version.Group
	if err := (&upstream{guard: g}).decode(ctx, call{method: http.MethodGet, path: path}, &registration); err != nil {
		return false, err
	}
	g.aggregated.Store(version, registration.Spec.Service != nil)
	return registration.Spec.Service != nil, nil
}

var classifier = apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// classify says what a request asks for, as the API server will.
func classify(r *http.Request) (*apirequest.RequestInfo, error) {
	// If something on the way cleaned such a path, the API server would get another request than the one that was checked.
	segments := strings.Split(strings.TrimSuffix(r.URL.Path, "/"), "/")[1:]
	if slices.ContainsFunc(segments, func(segment string) bool { return segment == "" || segment == "." || segment == ".." }) {
		return nil, apierrors.NewBadRequest("shardgate: the path has an empty or relative segment")
	}
	info, err := classifier.NewRequestInfo(r)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if info.APIGroup == "" && info.Resource == "namespaces" {
		info.Namespace = "" // The factory gives a Namespace its own name as its namespace.
	}
	return info, nil
}

// Refusal is a request that was not passed on.
type Refusal struct {
	// Key is empty for a request that names no resource.
	Key
	Verb, Subresource string
	// Path is set only for a request that names no resource.
	Path   string
	Reason string
}

func refusalOf(info *apirequest.RequestInfo, reason string) Refusal {
	refusal := Refusal{Key: keyOf(info), Verb: info.Verb, Subresource: info.Subresource, Reason: reason}
	if !info.IsResourceRequest {
		refusal.Path = info.Path
	}
	return refusal
}

func (r Refusal) err() error {
	return apierrors.NewForbidden(r.GroupResource, r.Name, fmt.Errorf("shardgate refuses this request in a preview, because %s", r.Reason))
}
