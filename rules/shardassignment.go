package rules

import (
	"crypto/sha256"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ShardAssignment records which shard has one root. Only the controller writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=shardgate
// +kubebuilder:printcolumn:name=Rules,type=string,JSONPath=`.metadata.labels.shardgate\.dev/rules`
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.spec.root.kind`
// +kubebuilder:printcolumn:name=Namespace,type=string,JSONPath=`.spec.root.namespace`
// +kubebuilder:printcolumn:name=Root,type=string,JSONPath=`.spec.root.name`
// +kubebuilder:printcolumn:name=Shard,type=string,JSONPath=`.spec.shard`
// +kubebuilder:printcolumn:name=Draining,type=boolean,JSONPath=`.spec.draining`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.spec.reason`
// +kubebuilder:printcolumn:name=Lead,type=string,JSONPath=`.spec.unit.lead.name`,priority=1
// +kubebuilder:printcolumn:name=Deleted,type=date,JSONPath=`.spec.deleted`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ShardAssignment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ShardAssignmentSpec `json:"spec"`
}

// ShardAssignmentList is a list of ShardAssignments.
//
// +kubebuilder:object:root=true
type ShardAssignmentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ShardAssignment `json:"items"`
}

// ShardAssignmentSpec is the controller's decision about one root.
type ShardAssignmentSpec struct {
	// Root is the root that was judged.
	Root RootReference `json:"root"`
	// UID is that root's UID. A root of the same name and another UID is hidden and fenced.
	UID types.UID `json:"uid"`
	// Shard has the root, or is giving it up while Draining. It is empty for a held root.
	Shard string `json:"shard,omitempty"`
	// Draining tells Shard's proxies to stop writing, hide the root, and acknowledge.
	Draining bool `json:"draining,omitempty"`
	// Grant is 1 at first, and rises each time a drain ends or a held root gets a shard.
	// It tells a proxy that missed events that the root was away.
	Grant int64 `json:"grant"`
	// Deleted is when the root was found gone. Its children are orphans, and Shard may clean them up.
	Deleted *metav1.Time `json:"deleted,omitempty"`
	// Unit identifies the roots that stay together. It is absent for a root that stands alone.
	Unit *Unit `json:"unit,omitempty"`
	// Reason says why the root is where it is.
	Reason string `json:"reason,omitempty"`
	// Rule names the rule that put the root there. It is empty for the default shard.
	Rule string `json:"rule,omitempty"`
	// Since is when the drain began or, if there is none, when the root was last granted or held.
	Since *metav1.MicroTime `json:"since,omitempty"`
	// Previous names the last few shards that gave the root up, the latest first.
	// It is empty only if none ever has.
	Previous []string `json:"previous,omitempty"`
	// Finding is what the root was when first seen without the version annotation.
	Finding Finding `json:"finding,omitempty"`
	// Rollouts holds the UIDs of the rollouts that took the root's unit, the earliest first.
	Rollouts []string `json:"rollouts,omitempty"`
}

// Finding tells a root that predates the version annotation from a new one.
//
// +kubebuilder:validation:Enum=New;Old
type Finding string

// The values of Finding.
const (
	FindingNew Finding = "New"
	FindingOld Finding = "Old"
)

// RootReference names a root.
type RootReference struct {
	GroupKind `json:",inline"`
	// Namespace is empty for a cluster-scoped root.
	Namespace string `json:"namespace,omitempty"`
	// Name is the root's name.
	Name string `json:"name"`
}

// String gives the reference as Kind namespace/name.
func (r RootReference) String() string {
	if r.Namespace == "" {
		return r.Kind + " " + r.Name
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Unit identifies a set of several roots. A fence opens only when Size assignments carry an equal
// Unit, and all give their root to the same shard.
type Unit struct {
	// Lead is the root that rules are matched against.
	Lead RootReference `json:"lead"`
	// Size counts the roots.
	Size int32 `json:"size"`
	// Digest is a hash of the roots' names and UIDs.
	Digest string `json:"digest"`
}

// AssignmentName returns the name of the assignment that a ShardRules has for a root.
func AssignmentName(shardRules string, root RootReference) string {
	readable := strings.Join(strings.FieldsFunc(strings.ToLower(shardRules+" "+root.String()), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	}), "-")
	digest := sha256.Sum256([]byte(shardRules + "/" + root.key()))
	return fmt.Sprintf("%s-%x", strings.TrimRight(readable[:min(len(readable), 46)], "-"), digest[:8])
}

// key is unambiguous, since no part may hold a slash.
func (r RootReference) key() string {
	return r.Group + "/" + r.Kind + "/" + r.Namespace + "/" + r.Name
}
