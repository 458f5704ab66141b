package units

import (
	"fmt"
	"time"
	"unique"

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
	// Content has no JSON in the controller, but only the outcomes of expressions.
	Content *rules.Content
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

// Trim removes managedFields and the last-applied annotation from a root, since they only repeat the rest.
func Trim(object *unstructured.Unstructured) {
	unstructured.RemoveNestedField(object.Object, "metadata", "managedFields")
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
}

// Pack trims a root and encodes it as JSON, which takes less memory than the decoded object.
func Pack(object *unstructured.Unstructured) (*rules.Content, error) {
	Trim(object)
	encoded, err := object.MarshalJSON()
	if err != nil {
		return nil, fmt.Errorf("encoding %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return &rules.Content{JSON: encoded}, nil
}

// RefOf names a root. The many roots of a namespace mostly share one copy of its name.
func RefOf(kind rules.GroupKind, object *unstructured.Unstructured) rules.RootReference {
	return rules.RootReference{GroupKind: kind, Namespace: unique.Make(object.GetNamespace()).Value(), Name: object.GetName()}
}

// labelsOf lets roots share the keys of their labels in the same way.
func labelsOf(object *unstructured.Unstructured) map[string]string {
	labels := object.GetLabels()
	for key, value := range labels {
		labels[unique.Make(key).Value()] = value // Storing a value again also replaces its key.
	}
	return labels
}

// Reader reads roots as one policy describes them.
type Reader struct {
	policy *rules.Policy
	Links  *ownership.Table
	// description is all of the policy that Read depends on.
	description string
}

// NewReader returns the reader for a policy.
func NewReader(policy *rules.Policy) *Reader {
	links := policy.Configuration().Links
	description := fmt.Sprintf("%#v", links.Owners)
	for _, root := range policy.Operator.Roots {
		root.Optional, root.Passive = false, false
		description += fmt.Sprintf("%#v", root)
	}
	if versioning := policy.Spec.Versioning; versioning != nil {
		description += versioning.Annotation
	}
	return &Reader{policy: policy, Links: ownership.NewTable(links), description: description}
}

// ReadsLike says whether both readers make the same Root of any object.
func (r *Reader) ReadsLike(other *Reader) bool { return r.description == other.description }

// Unpack is Read for the result of Pack.
func (r *Reader) Unpack(kind rules.GroupKind, content *rules.Content) (*Root, error) {
	fields, err := content.Decode()
	if err != nil {
		return nil, fmt.Errorf("decoding a %s: %w", kind.Kind, err)
	}
	return r.Read(kind, &unstructured.Unstructured{Object: fields}, content), nil
}

// Read evaluates the policy's description of the operator for a trimmed object. The Root's Content may be nil if no rule will be
// matched against it.
func (r *Reader) Read(kind rules.GroupKind, object *unstructured.Unstructured, content *rules.Content) *Root {
	root := &Root{
		Ref:             RefOf(kind, object),
		UID:             object.GetUID(),
		ResourceVersion: object.GetResourceVersion(),
		Created:         object.GetCreationTimestamp().Time,
		Labels:          labelsOf(object),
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
	return root
}

// Untraced says whether the root's owners are still to be followed.
func (r *Root) Untraced() bool { return len(r.Owners) > 0 && r.Traced == nil }

// LookedUp says whether any of the fields that take API requests is set.
func (r *Root) LookedUp() bool { return r.Traced != nil || r.Finding != "" || r.FindingError != nil }
