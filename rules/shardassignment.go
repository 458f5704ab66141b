package rules

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ShardAssignment records which shard has one root. The controller writes it and the proxies obey it. Do not edit it,
// because that could give a unit two writers.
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

	// Spec is the controller's decision.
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
	// Root is the root that this assignment is for.
	Root RootReference `json:"root"`
	// UID is that root's UID. If the root is created again with another UID, no shard can see or write it until the
	// controller has updated the assignment.
	UID types.UID `json:"uid"`
	// Shard is the shard that has the root, or that is giving it up if draining is true. It is empty for a held root.
	Shard string `json:"shard,omitempty"`
	// Draining tells the shard's proxies to stop writing the root's unit, to hide it, and to acknowledge that in their
	// Leases.
	Draining bool `json:"draining,omitempty"`
	// Grant starts at 1, and rises each time a drain ends or a held root gets a shard. A proxy that has missed some
	// events can tell from it that the root left its shard and came back.
	Grant int64 `json:"grant"`
	// Deleted is when the controller found that the root no longer exists. Its children are then orphans, which this
	// shard may clean up.
	Deleted *metav1.Time `json:"deleted,omitempty"`
	// Unit identifies the unit that the root is part of. It is absent if the root is the only one in its unit.
	Unit *Unit `json:"unit,omitempty"`
	// Reason says in words why the root is in this shard, or is held.
	Reason string `json:"reason,omitempty"`
	// Rule names the rule that placed the root. It is empty if the default shard took it.
	Rule string `json:"rule,omitempty"`
	// Since is when the drain began or, if there is no drain, when the root was last given to a shard or held.
	Since *metav1.MicroTime `json:"since,omitempty"`
	// Previous names the last few shards that gave the root up, the latest first. It is empty only if no shard ever has.
	Previous []string `json:"previous,omitempty"`
	// Finding records whether the root was old or new when it was first seen without the annotation of spec.versioning.
	Finding Finding `json:"finding,omitempty"`
	// Rollouts lists the UIDs of the rollouts that have moved the root's unit, the earliest first.
	Rollouts []string `json:"rollouts,omitempty"`
	// Pinned is true if a pin keeps the root's unit in this shard.
	Pinned bool `json:"pinned,omitempty"`
	// FailedOverFrom is the shard that the rules give the unit to, while it is kept out of it by a failover.
	FailedOverFrom string `json:"failedOverFrom,omitempty"`
	// Arrived is when the root came to this shard, or was held. Unlike since, a drain does not change it.
	Arrived *metav1.Time `json:"arrived,omitempty"`
	// Moves are the root's last five moves, the latest first.
	Moves []Move `json:"moves,omitempty"`
}

// Move records that a root changed its shard.
type Move struct {
	// Time is when the move ended.
	Time metav1.Time `json:"time"`
	// From is the shard that had the root. It is empty if the root was held.
	From string `json:"from,omitempty"`
	// To is the shard that got the root. It is empty if the root became held.
	To string `json:"to,omitempty"`
	// Reason says in words why it moved.
	Reason string `json:"reason,omitempty"`
}

// InShardSince returns when the root came to its shard, or was held. For an assignment that an earlier release wrote,
// it is the best estimate that the assignment allows.
func (a *ShardAssignment) InShardSince() time.Time {
	switch spec := &a.Spec; {
	case spec.Arrived != nil:
		return spec.Arrived.Time
	case spec.Since != nil && len(spec.Previous) > 0:
		return spec.Since.Time
	default:
		return a.CreationTimestamp.Time
	}
}

// Finding says why a root lacks the annotation that holds its version.
//
// +kubebuilder:validation:Enum=New;Old
type Finding string

const (
	// FindingNew means that no operator has reconciled the root yet, so it has no version.
	FindingNew Finding = "New"
	// FindingOld means that the root already had children, so it has the version in versioning.unmarked.assume.
	FindingOld Finding = "Old"
)

// RootReference names a root.
type RootReference struct {
	GroupKind `json:",inline"`
	// Namespace is the root's namespace. It is empty for a cluster-scoped root.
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

// Names reports whether a reference that a person has written stands for a root. It may leave out the API group.
func (r RootReference) Names(root RootReference) bool {
	return r.Kind == root.Kind && r.Namespace == root.Namespace && r.Name == root.Name && (r.Group == "" || r.Group == root.Group)
}

// Unit identifies a unit of several roots. The controller updates their assignments one at a time, so a proxy opens
// their fences only when as many of them as the lead's says carry the same digest and name the proxy's shard.
type Unit struct {
	// Lead is the root that rules are matched against.
	Lead RootReference `json:"lead"`
	// Size is the number of roots, and so of assignments. In a large unit the lead has it with a minus sign, which keeps
	// the fences of an old proxy shut, and the other roots have 0.
	Size int32 `json:"size"`
	// Digest is a hash of the roots' names and UIDs. A large unit keeps its digest while roots join and leave,
	// until it moves or gets another lead.
	Digest string `json:"digest"`
	// Checksum is a hash of the UIDs that the roots have now. Only the lead of a large unit has it.
	// A unit becomes large at 17 roots, unless one of its shard's proxies is too old for that.
	Checksum string `json:"checksum,omitempty"`
}

// AssignmentName returns the name of the assignment that a ShardRules has for a root: a prefix for people to read, and a
// hash that makes it unique.
func AssignmentName(shardRules string, root RootReference) string {
	readable := strings.Join(strings.FieldsFunc(strings.ToLower(shardRules+" "+root.String()), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	}), "-")
	digest := sha256.Sum256([]byte(shardRules + "/" + root.key()))
	return fmt.Sprintf("%s-%x", strings.TrimRight(readable[:min(len(readable), 46)], "-"), digest[:8])
}

// key identifies the root. No two roots have the same key, because none of its parts can contain a slash.
func (r RootReference) key() string {
	return r.Group + "/" + r.Kind + "/" + r.Namespace + "/" + r.Name
}
