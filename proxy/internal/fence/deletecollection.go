package fence

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// impossibleName has a slash, which no name may have. A deletecollection of it deletes nothing,
// but shows whether the caller may make the request, and is answered with an empty list of the right kind.
const impossibleName = "shardgate/nothing"

type deletedList struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        json.RawMessage   `json:"metadata,omitempty"`
	Items           []json.RawMessage `json:"items"`
}

// deleteCollection deletes those of the selected objects that the shard may delete. Each one goes
// upstream as a deletecollection of one name, so that RBAC checks the verb that the client used.
func (w *write) deleteCollection() (*http.Response, error) {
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
	selected, err := w.listSelected(w.request.Context())
	if err != nil {
		return nil, err
	}
	var fenced error
	for _, meta := range selected {
		items, err := w.deleteSelected(meta)
		deleted.Items = append(deleted.Items, items...)
		refused, isRefusal := errors.AsType[refusedError](err)
		switch {
		case err == nil, apierrors.IsNotFound(err):
		case isRefusal && refused.reason != reasonSplit: // The object remains in the client's view, so the request must not report success.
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

// listSelected returns the objects that the client's deletecollection would delete without the proxy.
func (w *write) listSelected(ctx context.Context) ([]*wire.Meta, error) {
	asked := w.request.URL.Query()
	selectors := url.Values{"labelSelector": asked["labelSelector"], "fieldSelector": asked["fieldSelector"], "limit": asked["limit"], "continue": asked["continue"]}
	list := apirequest.NewRequest(ctx, http.MethodGet, w.CollectionPath(w.Namespace), selectors, upstream.AcceptMetadataList)
	selected, err := w.itemsFrom(upstream.SendAsProxyOrCaller, list)
	if apierrors.IsForbidden(err) {
		return w.dryRunDeleteCollection(ctx, selectors)
	}
	return selected, err
}

// sender is upstream.Send or upstream.SendAsProxyOrCaller.
type sender func(http.RoundTripper, *http.Request) (*http.Response, error)

// itemsFrom returns the items of the list that a request is answered with.
func (w *write) itemsFrom(send sender, request *http.Request) (items []*wire.Meta, err error) {
	response, err := send(w.Upstream.Dedicated, request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	codec, err := upstream.Open(response)
	if err != nil {
		return nil, err
	}
	_, err = codec.FilterList(io.Discard, response.Body, func(meta *wire.Meta) (bool, error) {
		items = append(items, meta.Clone())
		return false, nil
	}, wire.ListOptions{})
	return items, err
}

// deleteSelected takes one of the objects through the fence, and returns what the API server has deleted.
func (w *write) deleteSelected(meta *wire.Meta) ([]json.RawMessage, error) {
	one := *w
	one.name, one.stored, one.request = meta.Name, w.storedFrom(meta), w.narrowed(meta.Name)
	response, err := one.writeObject()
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

// narrowed returns the client's deletecollection, limited to the object with one name.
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
