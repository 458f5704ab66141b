package rules

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ParseLease returns the object that an entry of Operator.Leases names. NAME is a Lease.
// Older operators keep their leader lock in configmaps/NAME or endpoints/NAME.
func ParseLease(entry string) (resource schema.GroupResource, name string) {
	if prefix, name, found := strings.Cut(entry, "/"); found && (prefix == "configmaps" || prefix == "endpoints") {
		return schema.GroupResource{Resource: prefix}, name
	}
	return schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}, entry
}
