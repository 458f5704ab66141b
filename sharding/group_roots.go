package sharding

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// GroupRoots reads the roots of a policy, and returns the units that they form, in no order and each with its lead first.
// It passes every root to visit, and keeps the content of none. Shardgate need not be installed.
func GroupRoots(ctx context.Context, config *rest.Config, policy *rules.Policy, visit func(rules.RootReference, *unstructured.Unstructured)) ([][]rules.RootReference, error) {
	c, err := cluster.New(config)
	if err != nil {
		return nil, err
	}
	members, err := readRoots(ctx, c, policy, visit)
	if err != nil {
		return nil, cluster.Remedy(err)
	}
	c.Tracer(units.NewReader(policy).Links).Answer(ctx, policy, members)
	graph := units.NewGraph()
	for _, member := range members {
		if member.Traced != nil && member.Traced.Err != nil {
			return nil, fmt.Errorf("following the owners of %s: %w", member.Ref, member.Traced.Err)
		}
		graph.Put(member.Root)
	}
	var groups [][]rules.RootReference
	grouped := sets.New[rules.RootReference]()
	for _, first := range members {
		if grouped.Has(first.Ref) {
			continue
		}
		var group []rules.RootReference
		for _, member := range graph.Unit(first.Ref, func(rules.RootReference) *rules.ShardAssignment { return nil }) {
			group = append(group, member.Ref)
		}
		grouped.Insert(group...)
		groups = append(groups, group)
	}
	return groups, nil
}

func readRoots(ctx context.Context, c *cluster.Cluster, policy *rules.Policy, visit func(rules.RootReference, *unstructured.Unstructured)) (members []units.Member, err error) {
	reader, installed := units.NewReader(policy), sets.New[rules.GroupKind]()
	for _, kind := range policy.Operator.Roots {
		resource, err := c.Find(ctx, kind.GroupKind)
		if errors.Is(err, kinds.ErrNotInstalled) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("looking for root kind %s: %w", kind.Kind, err)
		}
		installed.Insert(kind.GroupKind)
		read, _, err := listwatch.List(ctx, c.Unstructured(resource), func(object *unstructured.Unstructured) (units.Member, error) {
			units.Trim(object)
			root := reader.Read(kind.GroupKind, object, nil)
			visit(root.Ref, object)
			return units.Member{Root: root}, nil
		})
		if err != nil {
			return nil, err
		}
		members = append(members, read...)
	}
	if fatal, err := units.CheckKinds(policy, nil, installed.Has); fatal {
		return nil, err
	}
	return members, nil
}
