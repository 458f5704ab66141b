package rules

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ParseLease returns the object that an entry of Operator.Leases names. A plain name is a Lease. The forms
// configmaps/NAME and endpoints/NAME are for older operators, which keep their leader lock in such an object.
func ParseLease(entry string) (resource schema.GroupResource, name string) {
	if prefix, name, found := strings.Cut(entry, "/"); found && (prefix == "configmaps" || prefix == "endpoints") {
		return schema.GroupResource{Resource: prefix}, name
	}
	return schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}, entry
}
