package overlay

import (
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strconv"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

// The overlay works in JSON, and always answers in it. Clients that prefer protobuf accept JSON too, because custom
// resources have no other form, and they choose their decoder by the answer's Content-Type.

// maxBody is the API server's own limit on a request's body.
const maxBody = 3 << 20

// builtIn returns the kinds that the API server itself serves. The scheme of client-go will not do, because any package
// may add to it.
var builtIn = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)))
	return scheme
})

func readBody(r *http.Request) ([]byte, error) {
	if r.Body == nil {
		return nil, nil
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	if len(body) > maxBody {
		return nil, apierrors.NewRequestEntityTooLargeError("limit is " + strconv.Itoa(maxBody))
	}
	return body, err
}

// bodyAsJSON returns a request's body as JSON, with the media type that it came in.
func bodyAsJSON(r *http.Request) (body []byte, mediaType string, err error) {
	if body, err = readBody(r); err != nil || len(body) == 0 {
		return nil, "", err
	}
	switch mediaType, _, _ = mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType {
	case "", runtime.ContentTypeJSON, string(types.JSONPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType):
	case runtime.ContentTypeYAML, string(types.ApplyYAMLPatchType):
		body, err = yaml.YAMLToJSON(body)
	case runtime.ContentTypeProtobuf:
		body, err = protobufToJSON(body)
	default:
		return nil, "", unsupportedMediaType(mediaType) // A client that tries CBOR falls back to JSON on this.
	}
	if err != nil {
		return nil, "", apierrors.NewBadRequest(err.Error())
	}
	return body, mediaType, nil
}

func unsupportedMediaType(mediaType string) error {
	return apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, "", schema.GroupResource{}, "", "shardgate cannot read a body of type "+mediaType+" here", 0, false)
}

func protobufToJSON(body []byte) ([]byte, error) {
	object, kind, err := protobuf.NewSerializer(builtIn(), builtIn()).Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	object.GetObjectKind().SetGroupVersionKind(*kind)
	return json.Marshal(object)
}

func decodeObject(data []byte) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if err := kjson.Unmarshal(data, &object.Object); err != nil || object.Object == nil {
		return nil, apierrors.NewBadRequest("the body is not a JSON object")
	}
	return object, nil
}

// encodeObject returns nil for nil.
func encodeObject(object *unstructured.Unstructured) []byte {
	if object == nil {
		return nil
	}
	data, _ := json.Marshal(object.Object) // What was decoded from JSON can be encoded.
	return data
}

// decodeKept is the inverse of encodeObject.
func decodeKept(data []byte) *unstructured.Unstructured {
	if data == nil {
		return nil
	}
	object, _ := decodeObject(data)
	return object
}

func writeJSON(w http.ResponseWriter, code int, data []byte) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.WriteHeader(code)
	_, _ = w.Write(data) // This fails only if the client has left.
}

// statusOf returns the Status that an error carries. Any other error is a failure to reach the API server.
func statusOf(err error) metav1.Status {
	var carrier apierrors.APIStatus
	if !errors.As(err, &carrier) {
		carrier = apierrors.NewServiceUnavailable("shardgate: " + err.Error())
	}
	return carrier.Status()
}

func encodeStatus(status metav1.Status) []byte {
	status.Kind, status.APIVersion = "Status", "v1"
	data, _ := json.Marshal(status) // A Status can always be encoded.
	return data
}

func writeError(w http.ResponseWriter, err error) {
	status := statusOf(err)
	if seconds, delay := apierrors.SuggestsClientDelay(err); delay {
		w.Header().Set("Retry-After", strconv.Itoa(seconds))
	}
	writeJSON(w, int(status.Code), encodeStatus(status))
}
