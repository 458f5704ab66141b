package upstream

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// Media types that ask for metadata alone, or else for whole objects from a server that cannot give that.
const (
	AcceptMetadata     = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	AcceptMetadataList = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// Open prepares a response for filtering: it finds the codec, and makes Body yield plain bytes.
func Open(response *http.Response) (wire.Codec, error) {
	codec, err := wire.For(response.Header.Get("Content-Type"))
	if err != nil {
		return codec, fmt.Errorf("the API server's answer cannot be filtered: %w", err)
	}
	if response.Header.Get("Content-Encoding") == "gzip" {
		plain, err := gzip.NewReader(response.Body)
		if err != nil {
			return codec, fmt.Errorf("reading the API server's answer: %w", err)
		}
		response.Body = struct {
			io.Reader
			io.Closer
		}{plain, response.Body}
		response.Header.Del("Content-Encoding")
		response.ContentLength = -1
	}
	return codec, nil
}

// ReadObject reads and closes a response that holds one object.
func ReadObject(response *http.Response) (wire.Codec, []byte, error) {
	defer response.Body.Close()
	codec, err := Open(response)
	if err != nil {
		return codec, nil, err
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(response.ContentLength, 8<<10), wire.MaxObject)+bytes.MinRead))
	if _, err := body.ReadFrom(io.LimitReader(response.Body, wire.MaxObject+1)); err != nil {
		return codec, nil, fmt.Errorf("reading the API server's answer: %w", err)
	}
	if body.Len() > wire.MaxObject {
		return codec, nil, wire.ErrTooLarge
	}
	return codec, body.Bytes(), nil
}

// SetBody replaces the body of a response.
func SetBody(response *http.Response, body []byte) {
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
}

// Pipe replaces the body of a response with what filter writes. Filter runs in a goroutine of its own,
// and its reads and writes fail once the new body is closed.
func Pipe(response *http.Response, filter func(dst io.Writer, src io.Reader) error) {
	source := response.Body
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(filter(writer, source)) }()
	response.Body, response.ContentLength = pipedBody{reader, source}, -1
	response.Header.Del("Content-Length")
}

type pipedBody struct {
	*io.PipeReader
	source io.Closer
}

func (b pipedBody) Close() error { return errors.Join(b.PipeReader.Close(), b.source.Close()) }

// Succeeded says whether a response has a 2xx code.
func Succeeded(response *http.Response) bool { return response.StatusCode/100 == 2 }

// Send makes a request whose answer the proxy reads itself. An answer that is not a 2xx is returned as an error.
func Send(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	response, err := transport.RoundTrip(request)
	if err != nil || Succeeded(response) {
		return response, err
	}
	return nil, Failure(response)
}

// SendAsProxyOrCaller is Send with the proxy's credentials, and once more with the caller's if the proxy's are
// forbidden. It is for requests that change nothing.
func SendAsProxyOrCaller(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	response, err := Send(transport, request.WithContext(apirequest.AsProxy(ctx)))
	if !apierrors.IsForbidden(err) || apirequest.From(ctx).IsProxy() {
		return response, err
	}
	if request, err = rewound(request); err != nil {
		return nil, err
	}
	return Send(transport, request)
}

// rewound returns a copy of a request that has been sent, with its body ready to be read again.
func rewound(request *http.Request) (again *http.Request, err error) {
	again = request.Clone(request.Context())
	if request.GetBody != nil {
		again.Body, err = request.GetBody()
	}
	return again, err
}

// Failure reads and closes a response that is not a 2xx, and returns its Status as an error.
func Failure(response *http.Response) error {
	if codec, body, err := ReadObject(response); err == nil {
		if status, err := codec.DecodeStatus(body); err == nil && int(status.Code) == response.StatusCode {
			return &apierrors.StatusError{ErrStatus: *status}
		}
	}
	retryAfter, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	return apierrors.NewGenericServerResponse(response.StatusCode, "", schema.GroupResource{}, "", response.Status, retryAfter, true)
}
