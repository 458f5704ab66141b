package admission

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/internal/ownership"
)

const (
	// maxBody has room for an old and a new object of the API server's 3 MiB each. controller-runtime has the same limit.
	maxBody = 7 << 20
	// maxConversionBody is larger because a ConversionReview holds all the objects of a list.
	maxConversionBody = 64 << 20
	maxBodiesInFlight = maxConversionBody + 2*maxBody
)

// forwardedHeaders are those that the API server sends to a webhook. Authorization is there if it is set up to authenticate.
var forwardedHeaders = []string{"Accept", "Authorization", "Content-Type", "User-Agent", "Traceparent"}

// call is one request to a webhook.
type call struct {
	url    *url.URL
	host   string
	header http.Header
	// body is passed on byte for byte.
	body []byte
	review
}

// review holds the fields of an AdmissionReview that routing needs. They are the same in v1 and v1beta1.
// Of a ConversionReview it has only the kind and the version.
type review struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Request    struct {
		UID         types.UID                   `json:"uid"`
		Kind        metav1.GroupVersionKind     `json:"kind"`
		Resource    metav1.GroupVersionResource `json:"resource"`
		SubResource string                      `json:"subResource"`
		Namespace   string                      `json:"namespace"`
		Name        string                      `json:"name"`
		Operation   admissionv1.Operation       `json:"operation"`
		UserInfo    struct {
			Username string `json:"username"`
		} `json:"userInfo"`
		Object    *object `json:"object"`
		OldObject *object `json:"oldObject"`
	} `json:"request"`
}

// object holds the metadata that decides who has an object.
type object struct {
	Metadata struct {
		Namespace       string                  `json:"namespace"`
		Name            string                  `json:"name"`
		UID             types.UID               `json:"uid"`
		Labels          map[string]string       `json:"labels"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
}

func (o *object) links() *ownership.Object {
	meta := &o.Metadata
	return ownership.ObjectOf(&metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, Labels: meta.Labels, OwnerReferences: meta.OwnerReferences})
}

func (r *review) isConversion() bool {
	return r.Kind == "ConversionReview" && slices.Contains([]string{"apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"}, r.APIVersion)
}

func (r *review) isAdmission() bool {
	return r.Kind == "AdmissionReview" && slices.Contains([]string{"admission.k8s.io/v1", "admission.k8s.io/v1beta1"}, r.APIVersion)
}

// sizeOf returns the most bytes that a request's body can have. It refuses what cannot be a call before anything is read.
func sizeOf(r *http.Request) (int64, error) {
	switch {
	case r.Method != http.MethodPost:
		return 0, notAReview("it is a %s, and not a POST", r.Method)
	case r.ContentLength > maxConversionBody:
		return 0, errTooLarge
	case r.ContentLength < 0: // The API server always states the length.
		return maxBody, nil
	}
	return r.ContentLength, nil
}

var errTooLarge = &failure{
	reason:  reasonTooLarge,
	message: fmt.Sprintf("the limit is %d MiB for an AdmissionReview, and %d MiB for a ConversionReview", maxBody>>20, maxConversionBody>>20),
}

func notAReview(format string, args ...any) error {
	return &failure{reason: reasonNotAReview, message: "this port takes only an AdmissionReview or a ConversionReview, but " + fmt.Sprintf(format, args...)}
}

// readCall reads a request, and checks that it is one that the API server could have sent.
func readCall(w http.ResponseWriter, r *http.Request) (*call, error) {
	size, err := sizeOf(r)
	if err != nil {
		return nil, err
	}
	c := &call{url: r.URL, host: r.Host, header: http.Header{}}
	for _, name := range forwardedHeaders {
		if values, sent := r.Header[name]; sent {
			c.header[name] = values
		}
	}
	c.body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, size))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, errTooLarge
	} else if err != nil {
		return nil, notAReview("its body could not be read: %v", err)
	}

	// The decoder's error is left out, because it can quote the body, and the body can be a Secret.
	switch err := json.Unmarshal(c.body, &c.review); {
	case err != nil:
		return nil, notAReview("its body is not the JSON of one")
	case c.isConversion():
		return c, nil
	case !c.isAdmission():
		return nil, notAReview("its body has another kind or apiVersion")
	case len(c.body) > maxBody:
		return nil, errTooLarge
	case c.Request.UID == "" || c.Request.Object == nil && c.Request.OldObject == nil:
		return nil, notAReview("its request lacks a uid or an object")
	}
	return c, nil
}

// wholeObject returns the JSON of the object that is being written.
func (c *call) wholeObject() ([]byte, error) {
	var whole struct {
		Request struct {
			Object jsontext.Value `json:"object"`
		} `json:"request"`
	}
	err := json.Unmarshal(c.body, &whole)
	return whole.Request.Object, err
}
