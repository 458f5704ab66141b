package overlay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// upstream makes requests through the guard. It follows no redirect, and passes on no header of the client's but its
// user agent, from which the API server takes the name of the field manager.
type upstream struct{ guard *guard }

// call is one request to the API server. Both its media types are JSON unless they are set.
type call struct {
	method, path        string
	query               url.Values
	accept, contentType string
	body                []byte
}

type userAgentKey struct{}

func withUserAgent(ctx context.Context, userAgent string) context.Context {
	return context.WithValue(ctx, userAgentKey{}, userAgent)
}

func (u *upstream) roundTrip(ctx context.Context, c call) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, c.method, "/", bytes.NewReader(c.body))
	if err != nil {
		return nil, err
	}
	r.URL = &url.URL{Path: c.path, RawQuery: c.query.Encode()}
	r.Header.Set("Accept", cmp.Or(c.accept, runtime.ContentTypeJSON))
	r.Header.Set("Content-Type", cmp.Or(c.contentType, runtime.ContentTypeJSON))
	if userAgent, _ := ctx.Value(userAgentKey{}).(string); userAgent != "" {
		r.Header.Set("User-Agent", userAgent)
	}
	return u.guard.RoundTrip(r)
}

// open returns the body of a successful answer, and any other answer as an error.
func (u *upstream) open(ctx context.Context, c call) (io.ReadCloser, error) {
	response, err := u.roundTrip(ctx, c)
	if err != nil {
		return nil, err
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	var status metav1.Status
	if json.NewDecoder(response.Body).Decode(&status) != nil || status.Code == 0 {
		return nil, apierrors.NewGenericServerResponse(response.StatusCode, c.method, schema.GroupResource{}, "", "", 0, false)
	}
	return nil, &apierrors.StatusError{ErrStatus: status}
}

func (u *upstream) read(ctx context.Context, c call) ([]byte, error) {
	body, err := u.open(ctx, c)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func (u *upstream) decode(ctx context.Context, c call, into any) error {
	data, err := u.read(ctx, c)
	if err != nil {
		return err
	}
	return kjson.Unmarshal(data, into)
}

func (u *upstream) object(ctx context.Context, c call) (*unstructured.Unstructured, error) {
	data, err := u.read(ctx, c)
	if err != nil {
		return nil, err
	}
	return decodeObject(data)
}
