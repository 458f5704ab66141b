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
	// freeBody is the part of each body that does not count towards maxBodiesInFlight, so large calls cannot shut out ordinary ones.
	freeBody = 256 << 10
	// maxLinks bounds an object's labels and its ownerReferences, which take many times their size once decoded.
	maxLinks = 128 << 10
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
		Namespace       string                           `json:"namespace"`
		Name            string                           `json:"name"`
		UID             types.UID                        `json:"uid"`
		Labels          bounded[map[string]string]       `json:"labels"`
		OwnerReferences bounded[[]metav1.OwnerReference] `json:"ownerReferences"`
	} `json:"metadata"`
}

// bounded is a value whose JSON may have at most maxLinks bytes.
type bounded[T any] struct{ value T }

func (b *bounded[T]) UnmarshalJSON(data []byte) error {
	if len(data) > maxLinks {
		return errTooLarge
	}
	return json.Unmarshal(data, &b.value)
}

func (o *object) links() *ownership.Object {
	meta := &o.Metadata
	return ownership.ObjectOf(&metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, Labels: meta.Labels.value, OwnerReferences: meta.OwnerReferences.value})
}

func (r *review) isConversion() bool {
	return r.Kind == "ConversionReview" && slices.Contains([]string{"apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"}, r.APIVersion)
}

func (r *review) isAdmission() bool {
	return r.Kind == "AdmissionReview" && slices.Contains([]string{"admission.k8s.io/v1", "admission.k8s.io/v1beta1"}, r.APIVersion)
}

var errTooLarge = &failure{
	reason: reasonTooLarge,
	message: fmt.Sprintf("the limit is %d MiB for an AdmissionReview, %d MiB for a ConversionReview, and %d KiB for an object's labels or owners",
		maxBody>>20, maxConversionBody>>20, maxLinks>>10),
}

func notAReview(format string, args ...any) error {
	return &failure{reason: reasonNotAReview, message: "this port takes only an AdmissionReview or a ConversionReview, but " + fmt.Sprintf(format, args...)}
}

// readCall reads a request, and checks that it is one that the API server could have sent.
// The caller must call release once it is done with the call, also after an error.
func (s *Server) readCall(w http.ResponseWriter, r *http.Request) (c *call, release func(), err error) {
	body := &chargedReader{body: http.MaxBytesReader(w, r.Body, maxConversionBody), budget: s.bodies}
	switch {
	case r.Method != http.MethodPost:
		return nil, body.release, notAReview("it is a %s, and not a POST", r.Method)
	case r.ContentLength > maxConversionBody:
		return nil, body.release, errTooLarge
	}
	c = &call{url: r.URL, host: r.Host, header: http.Header{}}
	for _, name := range forwardedHeaders {
		if values, sent := r.Header[name]; sent {
			c.header[name] = values
		}
	}
	c.body, err = io.ReadAll(body)
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		err = errTooLarge
	case err == nil:
		err = c.decode()
	case !errors.Is(err, errOverloaded):
		err = notAReview("its body could not be read: %v", err)
	}
	return c, body.release, err
}

// decode leaves the decoder's error out of its own, because that can quote the body, and the body can be a Secret.
func (c *call) decode() error {
	switch err := json.Unmarshal(c.body, &c.review); {
	case errors.Is(err, errTooLarge):
		return errTooLarge
	case err != nil:
		return notAReview("its body is not the JSON of one")
	case c.isConversion():
		return nil
	case !c.isAdmission():
		return notAReview("its body has another kind or apiVersion")
	case len(c.body) > maxBody:
		return errTooLarge
	case c.Request.UID == "" || c.Request.Object == nil && c.Request.OldObject == nil:
		return notAReview("its request lacks a uid or an object")
	}
	return nil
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
