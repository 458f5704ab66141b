package cluster

import (
	"maps"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// Assignments returns those of one ShardRules.
func (c *Cluster) Assignments(shardRules string) Source {
	return c.Typed(&rules.ShardAssignmentList{}, client.MatchingLabels{rules.RulesLabel: shardRules})
}

// Leases returns those of the proxies of one ShardRules.
func (c *Cluster) Leases(systemNamespace, shardRules string) Source {
	return c.Typed(&coordinationv1.LeaseList{}, client.InNamespace(systemNamespace), client.MatchingLabels{rules.RulesLabel: shardRules})
}

// Namespaces returns all of them.
func (c *Cluster) Namespaces() Source { return c.Typed(&corev1.NamespaceList{}) }

// Namespace is what is kept of one. Its Labels are never nil.
type Namespace struct {
	Name   string
	Labels map[string]string
}

// KeepNamespace keeps a namespace's labels.
func KeepNamespace(namespace *corev1.Namespace) (Namespace, error) {
	kept := Namespace{Name: namespace.Name, Labels: map[string]string{}}
	maps.Copy(kept.Labels, namespace.Labels)
	return kept, nil
}
