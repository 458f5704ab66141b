package overlay

import (
	"fmt"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

// selector picks the objects of a list or a watch. The API server applies it to real objects, and matches to written ones.
type selector struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func selectorOf(req *request) (*selector, error) {
	s := &selector{namespace: req.key.Namespace}
	var err error
	if s.labels, err = labels.Parse(req.query.Get("labelSelector")); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if s.fields, err = fields.ParseSelector(req.query.Get("fieldSelector")); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	// A watch of the form /watch/RESOURCE/NAME has the name in its path.
	if _, selected := s.fields.RequiresExactMatch("metadata.name"); req.key.Name != "" && !selected {
		s.fields = fields.AndSelectors(s.fields, fields.OneTermEqualSelector("metadata.name", req.key.Name))
	}
	return s, nil
}

func (s *selector) query() url.Values {
	return url.Values{"labelSelector": {s.labels.String()}, "fieldSelector": {s.fields.String()}}
}

func (s *selector) covers(namespace string) bool {
	return s.namespace == "" || s.namespace == namespace
}

// matches is false for nil.
func (s *selector) matches(object *unstructured.Unstructured) bool {
	if object == nil || !s.covers(object.GetNamespace()) || !s.labels.Matches(labels.Set(object.GetLabels())) {
		return false
	}
	values := fields.Set{}
	for _, requirement := range s.fields.Requirements() {
		values[requirement.Field] = fieldValue(object, requirement.Field)
	}
	return s.fields.Matches(values)
}

// Nearly every selectable field is named by its path, and is empty if it is unset. These are the others, by kind.
var (
	fieldPaths = map[[2]string]string{
		{"Event", "source"}:          "source.component",
		{"Job", "status.successful"}: "status.succeeded",
	}
	unsetFields = map[[2]string]string{
		{"Job", "status.successful"}:                 "0",
		{"Node", "spec.unschedulable"}:               "false",
		{"Pod", "spec.hostNetwork"}:                  "false",
		{"ReplicaSet", "status.replicas"}:            "0",
		{"ReplicationController", "status.replicas"}: "0",
	}
)

func fieldValue(object *unstructured.Unstructured, field string) string {
	name := [2]string{object.GetKind(), field}
	if path, differs := fieldPaths[name]; differs {
		field = path
	}
	if value, _, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(field, ".")...); value != nil {
		return fmt.Sprint(value)
	}
	return unsetFields[name]
}
