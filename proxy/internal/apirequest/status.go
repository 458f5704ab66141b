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

// StatusOf gives an error as the API server would. One that is no Status is a failure to reach it.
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
	_ = json.NewEncoder(w).Encode(status) // a client that has left needs no answer
}

// NotFound is the answer for an object that is hidden, with the reason after the usual words.
func (c *Info) NotFound(name, why string) *apierrors.StatusError {
	err := apierrors.NewNotFound(c.GroupResource(), name)
	err.ErrStatus.Message += ": " + why
	return err
}

// IsAbsent tells a missing object from a path that the server does not serve, which is a 404 too.
func IsAbsent(err error, name string) bool {
	if !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := StatusOf(err).Details
	return details != nil && details.Name == name
}

// NotServed is the answer for a resource that the API server does not have.
func (c *Info) NotServed() error {
	return apierrors.NewGenericServerResponse(http.StatusNotFound, c.Verb, schema.GroupResource{}, "", "", 0, false)
}
