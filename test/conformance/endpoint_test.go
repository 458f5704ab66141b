package conformance_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/harness"
)

const (
	asJSON     = "application/json"
	asProtobuf = "application/vnd.kubernetes.protobuf"
	// These follow one of the two above.
	metadataOnly     = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	metadataListOnly = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	asTable          = asJSON + ";as=Table;g=meta.k8s.io;v=v1"

	mergePatch     = "application/merge-patch+json"
	strategicPatch = "application/strategic-merge-patch+json"
	jsonPatch      = "application/json-patch+json"
	applyPatch     = "application/apply-patch+yaml"
)

// endpoint sends plain HTTP requests to the API server or a proxy. Unlike client-go it never retries.
type endpoint struct {
	config *rest.Config
	http   *http.Client
}

func newEndpoint(t *testing.T, config *rest.Config) *endpoint {
	t.Helper()
	config = rest.CopyConfig(config)
	config.DisableCompression, config.UserAgent = true, "conformance"
	httpClient, err := rest.HTTPClientFor(config)
	harness.Check(t, err)
	return &endpoint{config, httpClient}
}

type request struct {
	method, path      string
	contentType, body string
	header            http.Header
}

func get(path string) request { return request{method: http.MethodGet, path: path} }

func remove(path string) request { return request{method: http.MethodDelete, path: path} }

func post(path, body string) request { return request{http.MethodPost, path, asJSON, body, nil} }

func put(path, body string) request { return request{http.MethodPut, path, asJSON, body, nil} }

func patch(path, patchType, body string) request {
	return request{http.MethodPatch, path, patchType, body, nil}
}

func apply(path, body string) request {
	return patch(path+"?fieldManager=conformance&force=true", applyPatch, body)
}

func (r request) with(name, value string) request {
	header := http.Header{}
	maps.Copy(header, r.header)
	header.Set(name, value)
	r.header = header
	return r
}

func (r request) as(accept string) request { return r.with("Accept", accept) }

func (r request) carrying(contentType, body string) request {
	r.contentType, r.body = contentType, body
	return r
}

func (r request) where(query string) request {
	if strings.Contains(r.path, "?") {
		r.path += "&" + query
	} else {
		r.path += "?" + query
	}
	return r
}

func (r request) String() string {
	return fmt.Sprintf("%s %s %v %s %.200q", r.method, r.path, r.header, r.contentType, r.body)
}

type response struct {
	code   int
	header http.Header
	body   []byte
}

func (e *endpoint) open(ctx context.Context, r request) (*http.Response, error) {
	sent, err := http.NewRequestWithContext(ctx, r.method, e.config.Host+r.path, strings.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	maps.Copy(sent.Header, r.header)
	if r.contentType != "" {
		sent.Header.Set("Content-Type", r.contentType)
	}
	return e.http.Do(sent)
}

func (e *endpoint) try(ctx context.Context, r request) (response, error) {
	ctx, cancel := context.WithTimeout(ctx, harness.Timeout)
	defer cancel()
	answer, err := e.open(ctx, r)
	if err != nil {
		return response{}, err
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	return response{answer.StatusCode, answer.Header, body}, err
}

// answers says how a request's answer differs from a status code.
func (e *endpoint) answers(ctx context.Context, r request, code int) error {
	answer, err := e.try(ctx, r)
	if err == nil && answer.code != code {
		err = fmt.Errorf("%s: got %d, want %d: %.500q", r, answer.code, code, answer.body)
	}
	return err
}

func (e *endpoint) do(t *testing.T, r request) response {
	t.Helper()
	answer, err := e.try(t.Context(), r)
	harness.Check(t, err)
	return answer
}

// expect ends the test unless a request is answered with a status code.
func (e *endpoint) expect(t *testing.T, r request, code int) response {
	t.Helper()
	answer := e.do(t, r)
	if answer.code != code {
		t.Fatalf("%s: got %d, want %d: %.500q", r, answer.code, code, answer.body)
	}
	return answer
}

// read returns the object or list that a request succeeds with.
func (e *endpoint) read(t *testing.T, r request) document {
	t.Helper()
	answer := e.expect(t, r, http.StatusOK)
	read, err := decode(answer.body)
	harness.Check(t, err)
	return read
}

// refuses checks that a request gets a Status that does not invite a retry, and returns its message.
func (e *endpoint) refuses(t *testing.T, r request, code int) string {
	t.Helper()
	answer := e.do(t, r)
	var status metav1.Status
	if err := json.Unmarshal(answer.body, &status); err != nil || status.Kind != "Status" || int(status.Code) != code || answer.code != code {
		t.Errorf("%s: got %d, want a Status of %d: %.500q", r, answer.code, code, answer.body)
	}
	if wait := answer.header.Get("Retry-After"); wait != "" {
		t.Errorf("%s: Retry-After is %s", r, wait)
	}
	return status.Message
}

func encode[T any](object T) string {
	encoded, err := json.Marshal(object)
	if err != nil {
		panic(err)
	}
	return string(encoded)
}

func (r request) asks(query string) bool { return strings.Contains(r.path, query) }
