// Package confine keeps the clients of a rest.Config inside one namespace. They see the objects of that namespace and the
// cluster-scoped ones, and can change only the former.
package confine

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
)

// Limits says where clients may go.
type Limits struct {
	Namespace string
	// Namespaced holds the resources whose objects have a namespace. A list or a watch of one of them in all namespaces
	// is narrowed to Namespace.
	Namespaced sets.Set[schema.GroupResource]
	// Exempt says whether a request passes as it is, wherever it goes.
	Exempt func(*request.RequestInfo) bool
	// Blocked is told of each request that was refused or made a dry run, or that the API server has forbidden.
	Blocked func(description string)
}

// Apply returns a copy of config that keeps to the limits.
func (l Limits) Apply(config *rest.Config) (*rest.Config, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &transport{Limits: l, prefix: strings.TrimSuffix(server.Path, "/"), next: next}
	})
	return config, nil
}

type transport struct {
	Limits
	// prefix is the part of each path that belongs to the server's URL, as behind a gateway to many clusters.
	prefix string
	next   http.RoundTripper
}

var classifier = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	bare := r.Clone(r.Context())
	bare.URL.Path = strings.TrimPrefix(r.URL.Path, t.prefix)
	info, err := classifier.NewRequestInfo(bare)
	if err != nil {
		return nil, err
	}
	if info.APIGroup == "" && info.Resource == "namespaces" {
		info.Namespace = "" // A Namespace is cluster-scoped, but the factory gives it its own name as its namespace.
	}
	out := r.Clone(r.Context())
	switch t.decide(info) {
	case pass:
	case narrow:
		resource := "/" + strings.Join(info.Parts, "/")
		out.URL.Path = strings.TrimSuffix(strings.TrimSuffix(r.URL.Path, "/"), resource) + "/namespaces/" + t.Namespace + resource
		out.URL.RawPath = ""
	case dryRun:
		t.Blocked(describe(info) + ": made a dry run, because it is outside the scratch namespace")
		query := out.URL.Query()
		query.Set("dryRun", metav1.DryRunAll)
		out.URL.RawQuery = query.Encode()
	case refuse:
		t.Blocked(describe(info) + ": refused, because it is outside the scratch namespace")
		return t.forbidden(r, info)
	}
	response, err := t.next.RoundTrip(out)
	if err == nil && response.StatusCode == http.StatusForbidden {
		t.Blocked(describe(info) + ": forbidden by the API server")
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }

type decision int

const (
	refuse decision = iota
	pass
	narrow
	dryRun
)

// Operators write these groups when they start, and exit if they may not. Both are known to honour a dry run.
var installedAtStart = []string{"apiextensions.k8s.io", "admissionregistration.k8s.io"}

func (l Limits) decide(info *request.RequestInfo) decision {
	reads := slices.Contains([]string{"get", "head", "list", "watch"}, info.Verb)
	switch {
	case info.Namespace == l.Namespace, l.Exempt(info):
		return pass
	case info.APIGroup == "authentication.k8s.io", info.APIGroup == "authorization.k8s.io":
		return pass // Reviews are answered, and never stored.
	case info.Namespace != "", info.Subresource == "proxy":
		return refuse
	case reads && l.Namespaced.Has(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}):
		return narrow
	case reads:
		return pass
	// A delete is never made a dry run, because the options in its body would override those in its query.
	case slices.Contains(installedAtStart, info.APIGroup) && slices.Contains([]string{"create", "update", "patch"}, info.Verb):
		return dryRun
	default:
		return refuse
	}
}

func (t *transport) forbidden(r *http.Request, info *request.RequestInfo) (*http.Response, error) {
	if r.Body != nil {
		_ = r.Body.Close()
	}
	status := apierrors.NewForbidden(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}, info.Name,
		errors.New("shardgate verify keeps the operator in namespace "+t.Namespace)).Status()
	status.Kind, status.APIVersion = "Status", "v1"
	body, err := json.Marshal(status)
	if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: http.StatusForbidden, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)), Request: r,
	}, nil
}

func describe(info *request.RequestInfo) string {
	if !info.IsResourceRequest {
		return info.Verb + " " + info.Path
	}
	text := strings.TrimSpace(fmt.Sprintf("%s %s %s", info.Verb, schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}, info.Name))
	if info.Namespace != "" {
		text += " in namespace " + info.Namespace
	}
	return text
}
