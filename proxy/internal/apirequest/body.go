package apirequest

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/proxy/internal/wire"
)

// MaxBody is the API server's own limit on a request's body, in any format.
const MaxBody = 3 << 20

// TooLarge is the answer for a body that is past a limit.
func TooLarge(limit string) error {
	return apierrors.NewRequestEntityTooLargeError("shardgate: " + limit)
}

// SetBody gives a request a body that the transport can send again after a GOAWAY.
func SetBody(r *http.Request, body []byte) {
	r.ContentLength, r.TransferEncoding = int64(len(body)), nil
	r.GetBody = func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	r.Body, _ = r.GetBody()
}

// DecodeBody returns a body in a format that package wire reads, with the codec for that format
// and the media type that the body came in. YAML is converted to JSON.
func DecodeBody(body []byte, contentType string) ([]byte, wire.Codec, string, error) {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	switch mediaType {
	case runtime.ContentTypeProtobuf:
		return body, wire.Protobuf, mediaType, nil
	case runtime.ContentTypeYAML, string(types.ApplyYAMLPatchType):
		converted, err := yamlToJSON(body)
		return converted, wire.JSON, mediaType, err
	case "", runtime.ContentTypeJSON, string(types.JSONPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType):
		return body, wire.JSON, mediaType, nil
	}
	// Clients that try CBOR fall back to JSON on this code.
	unsupported := apierrors.NewBadRequest("shardgate cannot read a body of type " + mediaType + ": send JSON, YAML or protobuf")
	unsupported.ErrStatus.Code, unsupported.ErrStatus.Reason = http.StatusUnsupportedMediaType, "UnsupportedMediaType"
	return nil, nil, "", unsupported
}

// UnreadableBody turns an error, if there is one, into the answer for a body that cannot be read.
func UnreadableBody(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, wire.ErrTooLarge) {
		return TooLarge(err.Error())
	}
	return apierrors.NewBadRequest("shardgate cannot read the request's body: " + err.Error())
}
