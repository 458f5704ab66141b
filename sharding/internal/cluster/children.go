package cluster

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

// maxScopes is the number of narrow lists of a resource past which one list of the whole cluster is cheaper.
const maxScopes = 16

// scope is one list of children. An empty namespace or selector does not narrow it.
type scope struct{ namespace, selector string }

// searchChildren tells old roots from new ones. A root is old if it has a child among the resources in
// spec.versioning.unmarked.withChildren.
func (t *Tracer) searchChildren(ctx context.Context, policy *rules.Policy, roots []rules.RootReference) (map[rules.RootReference]rules.Finding, error) {
	unfound := sets.New(roots...)
	// The scope of the target's kind is not known here, so the link counts with its namespace and without.
	markFound := func(link ownership.Link) (wasUnfound bool) {
		before := unfound.Len()
		unfound.Delete(link.Target, rules.RootReference{GroupKind: link.Target.GroupKind, Name: link.Target.Name})
		return unfound.Len() < before
	}
	for _, name := range policy.Spec.Versioning.Unmarked.WithChildren {
		resource, err := t.cluster.Named(name)
		if err != nil {
			return nil, fmt.Errorf("spec.versioning.unmarked.withChildren: %w", err)
		}
		for _, scope := range scopes(policy, unfound, resource.Namespaced) {
			children, _, err := listwatch.List(ctx, t.cluster.MetadataSource(resource, scope.namespace, scope.selector), t.linksOfChild)
			if err != nil {
				return nil, Remedy(err)
			}
			// Direct links come first, because they cost no request and often leave nothing to look for.
			var owners []ownership.Link
			for _, link := range slices.Concat(children...) {
				if !markFound(link) && !t.table.IsRoot(link.Target.GroupKind) {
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
				markFound(chain[len(chain)-1])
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

func (t *Tracer) linksOfChild(child *metav1.PartialObjectMetadata) ([]ownership.Link, error) {
	if child.DeletionTimestamp != nil { // It is most likely the child of an earlier root with the same name.
		return nil, nil
	}
	return t.table.Append(nil, ownership.ObjectOf(child)), nil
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
