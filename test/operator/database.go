package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Database is what users ask for.
type Database struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   databaseSpec   `json:"spec,omitzero"`
	Status databaseStatus `json:"status,omitzero"`
}

type databaseSpec struct {
	Replicas int32 `json:"replicas,omitempty"`
	// Broken keeps the Database from being Ready under any version.
	Broken bool `json:"broken,omitempty"`
	// Tier is read only by the webhooks.
	Tier string `json:"tier,omitempty"`
}

type databaseStatus struct {
	OperatorVersion string             `json:"operatorVersion,omitempty"`
	Settings        string             `json:"settings,omitempty"`
	Conditions      []metav1.Condition `json:"conditions,omitempty"`
}

// DatabaseList is a list of Databases.
type DatabaseList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Database `json:"items"`
}

func addDatabase(scheme *runtime.Scheme, group string) {
	version := schema.GroupVersion{Group: group, Version: "v1"}
	scheme.AddKnownTypes(version, &Database{}, &DatabaseList{})
	metav1.AddToGroupVersion(scheme, version)
}

func (d *Database) clone() *Database {
	clone := *d
	d.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	clone.Status.Conditions = slices.Clone(d.Status.Conditions)
	return &clone
}

// DeepCopyObject implements runtime.Object.
func (d *Database) DeepCopyObject() runtime.Object { return d.clone() }

// DeepCopyObject implements runtime.Object.
func (l *DatabaseList) DeepCopyObject() runtime.Object {
	clone := &DatabaseList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for _, item := range l.Items {
		clone.Items = append(clone.Items, *item.clone())
	}
	return clone
}
