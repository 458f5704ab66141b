package sharding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/fleet"
)

// PinChange says how the pins of a unit were changed, and where the unit goes as a result.
type PinChange = fleet.PinChange

// Move pins the unit of the root that the question names to a shard, in place of the unit's earlier pins.
// It changes nothing if the shard could not take the unit now.
func Move(ctx context.Context, config *rest.Config, question Question, shard string) (*PinChange, error) {
	read, root, err := fleetOfRoot(ctx, config, question)
	if err != nil {
		return nil, err
	}
	return read.Pin(ctx, root, shard)
}

// Unpin removes every pin from the unit of the root that the question names.
func Unpin(ctx context.Context, config *rest.Config, question Question) (*PinChange, error) {
	read, root, err := fleetOfRoot(ctx, config, question)
	if err != nil {
		return nil, err
	}
	return read.Unpin(ctx, root)
}

// fleetOfRoot reads the fleet of the one ShardRules that reconciles a root's kind, or has a pin that names the root.
func fleetOfRoot(ctx context.Context, config *rest.Config, question Question) (*fleet.Fleet, rules.RootReference, error) {
	root := rules.RootReference{GroupKind: rules.GroupKind{Kind: question.Kind}, Namespace: question.Namespace, Name: question.Name}
	c, err := cluster.New(config)
	if err != nil {
		return nil, root, err
	}
	all, err := ListRules(ctx, c, question.Rules)
	if err != nil {
		return nil, root, err
	}
	// A pin outlives the CRD of its root, so an unknown kind is an error only if no pin has it.
	resource, unknownKind := findRootKind(ctx, c, all, question.Kind)
	if unknownKind == nil {
		if root.GroupKind = resource.Kind; !resource.Namespaced {
			root.Namespace = ""
		}
	}
	var names []string
	all = slices.DeleteFunc(all, func(r rules.ShardRules) bool {
		concerned := r.Status.Configuration != nil && (ownership.NewTable(r.Status.Configuration.Links).IsRoot(root.GroupKind) ||
			slices.ContainsFunc(r.Spec.Pins, func(pin rules.Pin) bool { return fleet.Names(pin, root) }))
		if concerned {
			names = append(names, r.Name)
		}
		return !concerned
	})
	switch {
	case len(all) > 1:
		return nil, root, fmt.Errorf("%s belongs to the ShardRules %s: choose one with --rules", root, strings.Join(names, " and "))
	case len(all) == 0 && unknownKind != nil:
		return nil, root, unknownKind
	case len(all) == 0:
		return nil, root, fmt.Errorf("%s is not a root of %s: name one that `shardgate units` lists. `shardgate explain` finds the root of a child",
			root, cmp.Or(question.Rules, "any ShardRules in force"))
	}
	read, err := fleet.Read(ctx, c, question.systemNamespace(), all[0])
	return read, root, err
}

// findRootKind finds a resource by any name that kubectl takes, but prefers a root kind. Names such as Cluster and Backup
// exist in many API groups, and `shardgate units` prints them without one.
func findRootKind(ctx context.Context, c *cluster.Cluster, all []rules.ShardRules, name string) (kinds.Resource, error) {
	found := sets.New[rules.GroupKind]()
	for _, shardRules := range all {
		if config := shardRules.Status.Configuration; config != nil {
			for _, root := range config.Links.Roots {
				if strings.EqualFold(root.Kind, name) {
					found.Insert(root.GroupKind)
				}
			}
		}
	}
	var installed []kinds.Resource
	var groups []string
	for kind := range found {
		if resource, err := c.Find(ctx, kind); err == nil {
			installed, groups = append(installed, resource), append(groups, name+"."+kind.Group)
		} else if !errors.Is(err, kinds.ErrNotInstalled) {
			return kinds.Resource{}, err
		}
	}
	switch slices.Sort(groups); len(installed) {
	case 0:
		return c.Named(name)
	case 1:
		return installed[0], nil
	default:
		return kinds.Resource{}, fmt.Errorf("several root kinds are called %s: write %s", name, strings.Join(groups, " or "))
	}
}
