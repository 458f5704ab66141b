package cluster

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

// Past this many lists of a resource, one of the whole cluster is cheaper.
const maxScopes = 16

type scope struct{ namespace, selector string }

// search tells which roots are old: those that have children of the resources in `unmarked`.
// A child that is being deleted does not count, since it is most likely an earlier root's.
func (t *Tracer) search(ctx context.Context, policy *rules.Policy, roots []rules.RootReference) (map[rules.RootReference]rules.Finding, error) {
	unfound := sets.New(roots...)
	note := func(link ownership.Link) bool {
		before := unfound.Len()
		unfound.Delete(link.Target, rules.RootReference{GroupKind: link.Target.GroupKind, Name: link.Target.Name})
		return unfound.Len() < before
	}
	for _, name := range policy.Spec.Versioning.Unmarked.WithChildren {
		_, resource, err := t.cluster.Named(name)
		if err != nil {
			return nil, fmt.Errorf("spec.versioning.unmarked.withChildren: %w", err)
		}
		for _, scope := range scopes(policy, unfound, resource.Namespaced) {
			children, _, err := List(ctx, t.cluster.metadataIn(resource.GroupVersionResource, scope), func(child *metav1.PartialObjectMetadata) ([]ownership.Link, error) {
				if child.DeletionTimestamp != nil {
					return nil, nil
				}
				return t.table.Append(nil, ownership.ObjectOf(child)), nil
			})
			if err != nil {
				return nil, Remedy(err)
			}
			// Direct links first: they cost no request, and often leave nothing to look for.
			var owners []ownership.Link
			for _, link := range slices.Concat(children...) {
				if !note(link) && !t.table.IsRoot(link.Target.GroupKind) {
					owners = append(owners, link)
				}
			}
			if unfound.Len() == 0 {
				break
			}
			chains, err := t.Chains(ctx, owners)
			if err != nil {
				return nil, err
			}
			for _, chain := range chains {
				note(chain[len(chain)-1])
			}
		}
	}
	findings := make(map[rules.RootReference]rules.Finding, len(roots))
	for _, root := range roots {
		findings[root] = rules.FindingOld
		if unfound.Has(root) {
			findings[root] = rules.FindingNew
		}
	}
	return findings, nil
}

// scopes returns where the children of these roots can be.
func scopes(policy *rules.Policy, roots sets.Set[rules.RootReference], namespaced bool) []scope {
	found := sets.New[scope]()
	for root := range roots {
		if !namespaced || root.Namespace == "" || found.Len() > maxScopes {
			return []scope{{}}
		}
		found.Insert(scope{namespace: root.Namespace})
		for _, kind := range policy.Operator.Roots {
			for _, label := range kind.ChildLabels {
				if kind.GroupKind == root.GroupKind && label.Namespace != "" {
					found.Insert(scope{selector: label.Namespace + "=" + root.Namespace})
				}
			}
		}
	}
	return found.UnsortedList()
}

func (c *Cluster) metadataIn(resource schema.GroupVersionResource, scope scope) Source {
	return Source{list: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		options.LabelSelector = scope.selector
		return c.metadata.Resource(resource).Namespace(scope.namespace).List(ctx, options)
	}}
}
