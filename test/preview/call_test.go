package preview

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

const (
	mergePatch     = "application/merge-patch+json"
	strategicPatch = "application/strategic-merge-patch+json"
	jsonPatch      = "application/json-patch+json"
	applyPatch     = "application/apply-patch+yaml"
)

// call is one request, exactly as it goes over the wire. Its media type is JSON unless it is set.
type call struct{ method, path, mediaType, body string }

// send returns the body of a successful answer, and any other as an error.
func (c call) send(ctx context.Context, config *rest.Config) ([]byte, error) {
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, c.method, strings.TrimSuffix(config.Host, "/")+c.path, strings.NewReader(c.body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", cmp.Or(c.mediaType, "application/json"))
	request.Header.Set("User-Agent", "script")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return body, err
	}
	status := metav1.Status{Code: int32(response.StatusCode)}
	_ = json.Unmarshal(body, &status) // The code is enough for an answer that is no Status.
	return nil, &apierrors.StatusError{ErrStatus: status}
}
