package leases

import (
	"io"
	"net/http"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/fields"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// renameRequest rewrites the path, the field selector and the body. It returns the client's name
// for the object, which a create has only in its body.
func (n names) renameRequest(request *http.Request, name string) (*http.Request, string, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Accept", wire.Accept(request.Header.Get("Accept")))
	request.Header.Del("Accept-Encoding")
	if folder, last := path.Split(path.Clean(request.URL.Path)); last == name {
		request.URL.Path, request.URL.RawPath = folder+n.stored(name), ""
	}
	if selector, err := fields.ParseAndTransformSelector(request.URL.Query().Get("fieldSelector"), func(field, value string) (string, string, error) {
		if field == "metadata.name" {
			value = n.stored(value)
		}
		return field, value, nil
	}); err == nil && !selector.Empty() {
		apirequest.SetQuery(request, "fieldSelector", selector.String())
	}
	if request.Body == nil || request.Method == http.MethodDelete || request.Method == http.MethodGet {
		return request, name, nil
	}

	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, "", err
	}
	apirequest.SetBody(request, body)
	// YAML may be sent on as JSON under the same Content-Type, since JSON is valid YAML.
	// A JSON patch is not an object, so it has no name to change and goes on as it is.
	body, codec, _, err := apirequest.DecodeBody(body, request.Header.Get("Content-Type"))
	if err != nil {
		return nil, "", err
	}
	meta, err := codec.Object(body)
	if err != nil || meta.Name == "" {
		return request, name, nil
	}
	if name == "" {
		name = strings.Clone(meta.Name)
	}
	if n.stored(meta.Name) == meta.Name {
		return request, name, nil
	}
	if body, err = codec.Rename(body, n.stored(meta.Name)); err != nil {
		return nil, "", apirequest.UnreadableBody(err)
	}
	apirequest.SetBody(request, body)
	return request, name, nil
}
