// Package rules holds Shardgate's API types, their validation, matching and presets. It does no I/O.
//
// +groupName=shardgate.dev
// +versionName=v1alpha1
// +kubebuilder:object:generate=true
package rules
