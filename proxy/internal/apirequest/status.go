package apirequest

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// StatusOf returns the Status that an error carries. Any other error counts as a failure to reach the API server, a 503.
func StatusOf(err error) *metav1.Status {
	var carrier apierrors.APIStatus
	if !errors.As(err, &carrier) {
		carrier = apierrors.NewServiceUnavailable("shardgate: " + err.Error())
	}
	status := carrier.Status()
	status.Kind, status.APIVersion = "Status", "v1"
	return &status
}

// WriteError answers with a Status.
func WriteError(w http.ResponseWriter, err error) {
	status := StatusOf(err)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status) // This fails only if the client has left.
}

// NotFound is the answer for an object that is hidden. It adds the reason to the API server's usual message.
func (i *Info) NotFound(name, why string) *apierrors.StatusError {
	err := apierrors.NewNotFound(i.GroupResource(), name)
	err.ErrStatus.Message += ": " + why
	return err
}

// NotServed is the answer for a resource that the API server does not have.
func (i *Info) NotServed() error {
	return apierrors.NewGenericServerResponse(http.StatusNotFound, i.Verb, schema.GroupResource{}, "", "", 0, false)
}
