package units

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

// Root is what the controller keeps of one root, at one resourceVersion.
type Root struct {
	Ref             rules.RootReference
	UID             types.UID
	ResourceVersion string
	Created         time.Time
	Labels          map[string]string
	Content         *rules.Content
	rules.Traits
	// Parents are the roots that this root's ownerReferences and labels name directly.
	Parents []rules.RootReference
	// Owners are its owners that are not roots. They may in turn be owned by roots.
	Owners []ownership.Link

	// The fields below take API requests to fill, so they are copied over when the root is updated.

	// Traced is nil until Owners have been followed to their roots.
	Traced *Traced
	// Finding is empty until the root's children have been looked for. FindingError says why that failed.
	Finding      rules.Finding
	FindingError error
}

// Traced holds the roots that a root's Owners lead to, or the error that stopped the search.
type Traced struct {
	Roots []rules.RootReference
	Err   error
}

// Pack encodes a root as JSON, which takes less memory than the decoded object. It first removes managedFields and the
// last-applied annotation from the object, since they only repeat the rest.
func Pack(object *unstructured.Unstructured) (*rules.Content, error) {
	unstructured.RemoveNestedField(object.Object, "metadata", "managedFields")
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	encoded, err := object.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return &rules.Content{JSON: encoded}, nil
}

// Reader reads roots as one policy describes them.
type Reader struct {
	policy *rules.Policy
	Links  *ownership.Table
}

// NewReader returns the reader for a policy.
func NewReader(policy *rules.Policy) *Reader {
	return &Reader{policy: policy, Links: ownership.NewTable(policy.Configuration().Links)}
}

// Read turns the result of Pack into a Root. It evaluates the policy's expressions.
func (r *Reader) Read(kind rules.GroupKind, content *rules.Content) (*Root, error) {
	fields, err := content.Decode()
	if err != nil {
		return nil, fmt.Errorf("decoding a %s: %w", kind.Kind, err)
	}
	object := &unstructured.Unstructured{Object: fields}
	root := &Root{
		Ref:             rules.RootReference{GroupKind: kind, Namespace: object.GetNamespace(), Name: object.GetName()},
		UID:             object.GetUID(),
		ResourceVersion: object.GetResourceVersion(),
		Created:         object.GetCreationTimestamp().Time,
		Labels:          object.GetLabels(),
		Content:         content,
		Traits:          r.policy.Traits(kind, object),
	}
	for _, link := range r.Links.Append(nil, ownership.ObjectOf(object)) {
		if r.Links.IsRoot(link.Target.GroupKind) {
			root.Parents = append(root.Parents, link.Target)
		} else {
			root.Owners = append(root.Owners, link)
		}
	}
	return root, nil
}

// Untraced says whether the root's owners are still to be followed.
func (r *Root) Untraced() bool { return len(r.Owners) > 0 && r.Traced == nil }
