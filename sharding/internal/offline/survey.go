// Package offline reads a fleet once and judges it with the controller's own code. It changes nothing.
package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/handover"
	"shardgate.dev/shardgate/sharding/internal/roster"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Survey is a fleet as it was read.
type Survey struct {
	Rules  *rules.ShardRules
	Policy *rules.Policy
	// MissingKind is the complaint about a root kind that is not installed, if the rules apply all the same.
	MissingKind error
	// Live has the shards that have a live proxy.
	Live map[string]roster.Shard

	graph       *units.Graph
	assignments map[rules.RootReference]*rules.ShardAssignment
	namespaces  map[string]map[string]string
	adopting    string
}

// Take reads the fleet of a ShardRules, whose spec need not be the stored one. It fails if the spec is invalid.
func Take(ctx context.Context, c *cluster.Cluster, systemNamespace string, shardRules *rules.ShardRules) (*Survey, error) {
	policy, err := shardRules.Spec.Compile()
	if err != nil {
		return nil, err
	}
	s := &Survey{
		Rules: shardRules, Policy: policy, graph: units.NewGraph(),
		assignments: map[rules.RootReference]*rules.ShardAssignment{}, namespaces: map[string]map[string]string{},
	}
	if err := s.readDecisions(ctx, c, systemNamespace); err != nil {
		return nil, cluster.Remedy(err)
	}
	if err := s.readRoots(ctx, c); err != nil {
		return nil, cluster.Remedy(err)
	}
	namespaces, _, err := cluster.List(ctx, c.Namespaces(), cluster.KeepNamespace)
	for _, namespace := range namespaces {
		s.namespaces[namespace.Name] = namespace.Labels
	}
	return s, cluster.Remedy(err)
}

func (s *Survey) readDecisions(ctx context.Context, c *cluster.Cluster, systemNamespace string) error {
	assignments, _, err := cluster.List(ctx, c.Assignments(s.Rules.Name), cluster.Whole[*rules.ShardAssignment])
	if err != nil {
		return err
	}
	occupied := sets.New[string]()
	for _, assignment := range assignments {
		s.assignments[assignment.Spec.Root] = assignment
		occupied.Insert(assignment.Spec.Shard)
	}
	proxies, _, err := cluster.List(ctx, c.Leases(systemNamespace, s.Rules.Name), roster.Read)
	if err != nil {
		return err
	}
	listed := roster.Roster{}
	listed.Replace(proxies)
	s.Live = listed.Live(time.Now())

	config := s.Policy.Configuration()
	s.adopting = units.Adopting(config, units.Adopt(config, s.Rules.Status.Adoption, s.Live[config.KeepLeases].Acquired, occupied.Delete("").UnsortedList()))
	return nil
}

func (s *Survey) readRoots(ctx context.Context, c *cluster.Cluster) error {
	reader, installed := units.NewReader(s.Policy), sets.New[rules.GroupKind]()
	var members []units.Member
	for _, kind := range s.Policy.Operator.Roots {
		resource, err := c.Find(ctx, kind.GroupKind)
		if errors.Is(err, cluster.ErrNotInstalled) {
			continue
		} else if err != nil {
			return fmt.Errorf("looking for root kind %s: %w", kind.Kind, err)
		}
		installed.Insert(kind.GroupKind)
		roots, _, err := cluster.List(ctx, c.Unstructured(resource), func(object *unstructured.Unstructured) (*units.Root, error) {
			content, err := units.Pack(object)
			if err != nil {
				return nil, err
			}
			return reader.Read(kind.GroupKind, content)
		})
		if err != nil {
			return err
		}
		for _, root := range roots {
			members = append(members, units.Member{Root: root, Assignment: s.assignments[root.Ref]})
		}
	}
	var fatal bool
	if fatal, s.MissingKind = units.CheckKinds(s.Policy, s.Rules.Status.Configuration, installed.Has); fatal {
		return s.MissingKind
	}
	c.Tracer(reader.Links).Answer(ctx, s.Policy, members)
	for _, member := range members {
		s.graph.Put(member.Root)
	}
	return nil
}

// Assignment returns a root's assignment, or nil.
func (s *Survey) Assignment(ref rules.RootReference) *rules.ShardAssignment {
	return s.assignments[ref]
}

// Snapshot judges every unit, and returns them in the order of their leads. The override may be nil.
func (s *Survey) Snapshot(override units.Override) units.Snapshot {
	judge := units.Judge{
		Policy: s.Policy, Adopting: s.adopting, Override: override,
		NamespaceLabels: func(namespace string) map[string]string { return s.namespaces[namespace] },
		Watches:         func(shard string, roots []rules.RootReference) bool { return s.Live[shard].Watched(roots) },
	}
	circumstances := handover.Circumstances{
		Accepts:  s.Policy.Accepts,
		Now:      time.Now(),
		Lacks:    func(shard string) string { return s.Live[shard].Lacks(shard) },
		Released: func(*rules.ShardAssignment) bool { return false },
	}
	snapshot := units.Snapshot{Policy: s.Policy, Generation: s.Rules.Generation}
	judged := sets.New[rules.RootReference]()
	for root := range s.graph.All() {
		if judged.Has(root.Ref) {
			continue
		}
		members := s.graph.Unit(root.Ref, s.Assignment)
		unit := judge.Unit(members)
		if step := handover.Next(members, &unit, circumstances); step.Awaited != "" {
			unit.Awaited = step.Awaited
		}
		unit.MayWrite = s.Live[unit.Shard].MayWrite(unit.Roots, s.Assignment)
		judged.Insert(unit.Roots...)
		snapshot.Units = append(snapshot.Units, unit)
	}
	slices.SortFunc(snapshot.Units, func(a, b units.Unit) int { return strings.Compare(a.Lead.String(), b.Lead.String()) })
	return snapshot
}
