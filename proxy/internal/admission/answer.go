package admission

import (
	"bytes"
	"context"
	stdjson "encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// answer is the response to a call. An operator's is passed on byte for byte.
type answer struct {
	status      int
	contentType string
	body        []byte
	// failureReason is set if a peer answers that it could not have the call judged.
	failureReason string
}

// requestTo returns the call as a request to another address, with the same path, query and body.
func (c *call) requestTo(ctx context.Context, address string) *http.Request {
	target := *c.url
	target.Scheme, target.Host = "https", address
	request := &http.Request{Method: http.MethodPost, URL: &target, Host: c.host, Header: c.header.Clone(), ContentLength: int64(len(c.body))}
	request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(c.body)), nil }
	request.Body, _ = request.GetBody()
	// With this key, which is not sent, net/http repeats the request if an idle connection turns out to be closed.
	// Kubernetes requires webhooks to bear being called twice.
	request.Header["Idempotency-Key"] = nil
	return request.WithContext(ctx)
}

// send reads the whole response, because it may yet be thrown away.
func send(transport http.RoundTripper, request *http.Request) (*answer, error) {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, 2*maxConversionBody))
	if err != nil {
		return nil, fmt.Errorf("reading the answer: %w", err)
	}
	return &answer{status: response.StatusCode, contentType: response.Header.Get("Content-Type"), body: body, failureReason: response.Header.Get(reasonHeader)}, nil
}

func (a *answer) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", a.contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(a.body)))
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) // A caller that has hung up needs no answer.
}

// verdict reads the answer to an AdmissionReview.
func (a *answer) verdict() string {
	var review struct {
		Response *struct {
			Allowed bool `json:"allowed"`
		} `json:"response"`
	}
	switch err := json.Unmarshal(a.body, &review); {
	case err != nil || review.Response == nil:
		return verdictError
	case review.Response.Allowed:
		return verdictAllowed
	}
	return verdictDenied
}

func (c *call) allow() *answer { return c.respond(&admissionv1.AdmissionResponse{Allowed: true}) }

func (c *call) conflict(message string) *answer {
	status := &metav1.Status{Code: http.StatusConflict, Reason: metav1.StatusReasonConflict, Message: messagePrefix + message}
	return c.respond(&admissionv1.AdmissionResponse{Result: status})
}

// respond answers in the version that the call used. The two versions have the same fields.
func (c *call) respond(response *admissionv1.AdmissionResponse) *answer {
	response.UID = c.Request.UID
	body, _ := stdjson.Marshal(admissionv1.AdmissionReview{TypeMeta: metav1.TypeMeta{APIVersion: c.APIVersion, Kind: c.Kind}, Response: response}) // These types always encode.
	return &answer{status: http.StatusOK, contentType: "application/json", body: body}
}
