package singletons

import (
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	kjson "sigs.k8s.io/json"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// builtin has the kinds that can be read and written as protobuf.
var builtin = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), metav1.AddMetaToScheme(scheme)))
	return scheme
})

// format is the shape in which a client has asked for objects.
type format struct {
	codec      wire.Codec
	apiVersion string
	// as is empty for whole objects, and otherwise a kind such as PartialObjectMetadata or Table.
	as string
}

func formatOf(request *http.Request) format {
	first, _, _ := strings.Cut(wire.Accept(request.Header.Get("Accept")), ",")
	mediaType, parameters, _ := mime.ParseMediaType(first)
	c := apirequest.From(request.Context())
	f := format{codec: wire.JSON, apiVersion: metav1.GroupVersion{Group: c.APIGroup, Version: c.APIVersion}.String(), as: parameters["as"]}
	if mediaType == runtime.ContentTypeProtobuf {
		f.codec = wire.Protobuf
	}
	return f
}

// encode encodes a copy with the given resourceVersion. It fails for a Table, for another API version than the one that was
// written, and for protobuf of a kind that is not built in. The client then gets the stored object.
func (f format) encode(c *Copy, version uint64) ([]byte, error) {
	object := c.Object.DeepCopy()
	// Clients compare resourceVersions as numbers, and take 0 for "any".
	object.SetResourceVersion(strconv.FormatUint(max(version, 1), 10))
	switch {
	case strings.HasPrefix(f.as, "PartialObjectMetadata"):
		object.Object = map[string]any{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "PartialObjectMetadata", "metadata": object.Object["metadata"]}
	case f.as != "" || object.GetAPIVersion() != f.apiVersion:
		return nil, fmt.Errorf("cannot convert %s to %s %s", object.GetAPIVersion(), f.apiVersion, f.as)
	}
	if f.codec == wire.JSON {
		return object.MarshalJSON()
	}
	typed, err := builtin().New(object.GroupVersionKind())
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed)
	}
	if err != nil {
		return nil, err
	}
	return runtime.Encode(protobuf.NewSerializer(builtin(), builtin()), typed)
}

// Answer makes a copy the body of a response, in the format that the request asks for or else as JSON.
func Answer(response *http.Response, request *http.Request, c *Copy) error {
	f := formatOf(request)
	body, err := f.encode(c, c.Base)
	if err != nil {
		f = format{codec: wire.JSON, apiVersion: c.Object.GetAPIVersion()}
		if body, err = f.encode(c, c.Base); err != nil {
			return err
		}
	}
	response.Header.Set("Content-Type", runtime.ContentTypeJSON)
	if f.codec == wire.Protobuf {
		response.Header.Set("Content-Type", runtime.ContentTypeProtobuf)
	}
	upstream.SetBody(response, body)
	return nil
}

// Decode reads a whole object.
func Decode(body []byte, codec wire.Codec) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if codec == wire.JSON {
		return object, unmarshalObject(body, object)
	}
	typed, kind, err := protobuf.NewSerializer(builtin(), builtin()).Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	object.SetGroupVersionKind(*kind)
	return object, err
}

// unmarshalObject accepts an object that has no kind, as the API server does, which takes the kind from the path.
func unmarshalObject(body []byte, object *unstructured.Unstructured) error {
	if err := kjson.UnmarshalCaseSensitivePreserveInts(body, &object.Object); err != nil {
		return err
	}
	if object.Object == nil {
		return errors.New("it is not an object")
	}
	return nil
}
