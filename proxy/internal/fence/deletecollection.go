package fence

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// No object has a name with a slash, so a deletecollection of this one only proves that the caller may.
const impossibleName = "shardgate/nothing"

type deletedList struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        json.RawMessage   `json:"metadata,omitempty"`
	Items           []json.RawMessage `json:"items"`
}

// deleteCollection deletes those of the selected objects that the shard may. Each goes upstream as a
// deletecollection of one name, so that RBAC judges the same verb as it would directly.
func (w *write) deleteCollection() (*http.Response, error) {
	options, err := w.deleteOptions()
	if err != nil {
		return nil, err
	}
	request, err := withOptions(w.narrowed(impossibleName), metav1.DeleteOptions{})
	if err != nil {
		return nil, err
	}
	answer, err := w.Upstream.Multiplexed.RoundTrip(request)
	if err != nil || !upstream.Succeeded(answer) {
		return answer, err
	}
	deleted, err := readDeleted(answer)
	if err != nil {
		return nil, err
	}
	asked := w.request.URL.Query()
	selected, err := w.list(w.request.Context(), url.Values{
		"labelSelector": asked["labelSelector"], "fieldSelector": asked["fieldSelector"], "limit": asked["limit"], "continue": asked["continue"],
	})
	if err != nil {
		return nil, err
	}
	var fenced error
	for _, meta := range selected {
		items, err := w.deleteSelected(meta, options)
		deleted.Items = append(deleted.Items, items...)
		refused, isRefusal := errors.AsType[refusedError](err)
		switch {
		case err == nil, apierrors.IsNotFound(err):
		case isRefusal && refused.reason != split: // the shard's own, so success would be a lie
			fenced = err
		case !isRefusal:
			return nil, err
		}
	}
	if fenced != nil {
		return nil, fenced
	}
	body, err := json.Marshal(deleted)
	upstream.SetBody(answer, body)
	return answer, err
}

func (w *write) deleteSelected(meta *wire.Meta, options metav1.DeleteOptions) ([]json.RawMessage, error) {
	one := *w
	one.name = meta.Name
	ctx := w.request.Context()
	response, err := one.deleteOne(ctx, w.storedFrom(meta), options)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if !upstream.Succeeded(response) {
		return nil, upstream.Failure(response)
	}
	deleted, err := readDeleted(response)
	return deleted.Items, err
}

func (w *write) deleteOne(ctx context.Context, stored *storedObject, options metav1.DeleteOptions) (*http.Response, error) {
	w.request = w.narrowed(w.name)
	send := func() (*http.Response, error) { return w.deleteStored(ctx, w.request, stored, options) }
	if w.isDryRun() {
		return w.writeSingleton(len(options.DryRun) > 0, send)
	}
	return send()
}

func (w *write) narrowed(name string) *http.Request {
	request := w.request.Clone(w.request.Context())
	query := request.URL.Query()
	byName := fields.OneTermEqualSelector("metadata.name", name).String()
	query.Set("fieldSelector", strings.TrimPrefix(query.Get("fieldSelector")+","+byName, ","))
	for _, paging := range []string{"limit", "continue", "resourceVersion", "resourceVersionMatch"} {
		query.Del(paging)
	}
	request.URL.RawQuery = query.Encode()
	request.Header.Set("Accept", runtime.ContentTypeJSON)
	return request
}

func readDeleted(response *http.Response) (deleted deletedList, err error) {
	_, body, err := upstream.ReadObject(response)
	if err == nil {
		err = json.Unmarshal(body, &deleted)
	}
	if err != nil {
		return deleted, fmt.Errorf("reading the list of deleted objects: %w", err)
	}
	return deleted, nil
}
