// Package ownership answers "who has this object", for the proxy, the controller and explain alike. It does no I/O.
//
// The answer takes three steps. A Table reads the links in an object's metadata (links.go). Walk follows them
// through owners to roots (walk.go). A Placement then says, from the assignments of those roots,
// which shards see the object and which one may write it (placement.go).
package ownership

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// BuiltinOwners are the kinds that links always pass through.
var BuiltinOwners = []rules.GroupKind{
	{Kind: "Pod"},
	{Kind: "ReplicationController"},
	{Kind: "Service"},
	{Group: "apps", Kind: "DaemonSet"},
	{Group: "apps", Kind: "Deployment"},
	{Group: "apps", Kind: "ReplicaSet"},
	{Group: "apps", Kind: "StatefulSet"},
	{Group: "batch", Kind: "CronJob"},
	{Group: "batch", Kind: "Job"},
}

// Object is the metadata that links are read from. The proxy fills it in without decoding the rest of an object.
type Object struct {
	Namespace string
	Name      string
	Labels    []Label
	Owners    []Owner
}

// Label is one of an object's labels.
type Label struct{ Key, Value string }

// Owner is one of an object's ownerReferences.
type Owner struct{ APIVersion, Kind, Name string }

// ObjectOf converts decoded metadata.
func ObjectOf(meta metav1.Object) *Object {
	object := &Object{Namespace: meta.GetNamespace(), Name: meta.GetName()}
	for key, value := range meta.GetLabels() {
		object.Labels = append(object.Labels, Label{key, value})
	}
	for _, owner := range meta.GetOwnerReferences() {
		object.Owners = append(object.Owners, Owner{owner.APIVersion, owner.Kind, owner.Name})
	}
	return object
}

func (o *Object) label(key string) (string, bool) {
	for _, label := range o.Labels {
		if label.Key == key {
			return label.Value, true
		}
	}
	return "", false
}

// Link points at a root, or at an owner that may lead to one. It goes by name and not by UID, so that
// the children of a deleted root belong to whichever shard has the root that replaces it.
type Link struct {
	// Target has the namespace that the object implies. Walk drops it if the kind is cluster-scoped.
	Target rules.RootReference
	// Label is the key of the label that makes the link, or empty for an ownerReference.
	Label string
}

// Table says which labels and ownerReferences are links under one configuration.
type Table struct {
	roots  []rules.RootLinks
	isRoot map[rules.GroupKind]bool // false for the kinds that links pass through
	keys   map[string]bool          // the label keys that take part in a link
}

// NewTable indexes the links of a configuration.
func NewTable(config rules.Links) *Table {
	table := &Table{roots: config.Roots, isRoot: map[rules.GroupKind]bool{}, keys: map[string]bool{}}
	for _, kind := range slices.Concat(BuiltinOwners, config.Owners) {
		table.isRoot[kind] = false
	}
	for _, root := range config.Roots {
		table.isRoot[root.GroupKind] = true
		for _, label := range root.ChildLabels {
			table.keys[label.Name] = true
			if label.Namespace != "" {
				table.keys[label.Namespace] = true
			}
			for key := range label.When {
				table.keys[key] = true
			}
		}
	}
	return table
}

// FollowsGroup says whether links can lead to some kind of an API group.
func (t *Table) FollowsGroup(group string) bool {
	for kind := range t.isRoot {
		if kind.Group == group {
			return true
		}
	}
	return false
}

// IsRoot says whether a kind is a root kind.
func (t *Table) IsRoot(kind rules.GroupKind) bool { return t.isRoot[kind] }

// Reads says whether a label takes part in any link.
func (t *Table) Reads(labelKey string) bool { return t.keys[labelKey] }

// Append adds an object's links to dst, in an order that depends on its metadata alone.
// The links share their strings with the object.
func (t *Table) Append(dst []Link, object *Object) []Link {
	for _, owner := range object.Owners {
		kind := rules.GroupKind{Kind: owner.Kind}
		if group, _, found := strings.Cut(owner.APIVersion, "/"); found {
			kind.Group = group
		}
		if _, followed := t.isRoot[kind]; followed {
			dst = append(dst, Link{Target: rules.RootReference{GroupKind: kind, Namespace: object.Namespace, Name: owner.Name}})
		}
	}
	if !slices.ContainsFunc(object.Labels, func(label Label) bool { return t.keys[label.Key] }) {
		return dst
	}
	for _, root := range t.roots {
		for _, label := range root.ChildLabels {
			if target, found := labelTarget(label, object); found {
				target.GroupKind = root.GroupKind
				dst = append(dst, Link{Target: target, Label: label.Name})
			}
		}
	}
	return dst
}

func labelTarget(label rules.ChildLabel, object *Object) (target rules.RootReference, found bool) {
	if target.Name, _ = object.label(label.Name); target.Name == "" {
		return target, false
	}
	for key, want := range label.When {
		if value, present := object.label(key); !present || value != want {
			return target, false
		}
	}
	if target.Namespace, _ = object.label(label.Namespace); target.Namespace == "" {
		target.Namespace = object.Namespace
	}
	return target, true
}
