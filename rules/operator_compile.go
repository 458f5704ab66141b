package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	defaultSettle = time.Second
	maxSettle     = 10 * time.Minute
)

func (p *Policy) compileOperator() (err error) {
	operator := &p.Operator
	if len(operator.Roots) == 0 {
		return errors.New("say what the operator reconciles: set spec.preset or spec.roots")
	}
	if !slices.Contains([]ChildVisibility{"", ChildrenHidden, ChildrenVisible}, operator.Children) {
		return fmt.Errorf("spec.children: unknown value %q: write Hidden or Visible", operator.Children)
	}
	if !slices.Contains([]HandoverMode{"", HandoverLive, HandoverRestart}, operator.Handover) {
		return fmt.Errorf("spec.handover: unknown value %q: write Live or Restart", operator.Handover)
	}
	if settle := operator.Settle; settle != nil && (settle.Duration < 0 || settle.Duration > maxSettle) {
		return errors.New("spec.settle: write a duration of at most 10m, such as 500ms or 2s")
	}
	if err := operator.Webhook.Validate(); err != nil {
		return fmt.Errorf("spec.webhook: %w", err)
	}
	p.kinds = map[GroupKind]*rootKind{}
	for rank, root := range operator.Roots {
		if p.kinds[root.GroupKind], err = compileRoot(rank, root); err != nil {
			return fmt.Errorf("root %s: %w", root.Kind, err)
		}
	}
	for _, owner := range operator.Owners {
		if err := checkKind(owner); err != nil {
			return fmt.Errorf("spec.owners: %w", err)
		}
	}
	for _, lease := range operator.Leases {
		if _, name := ParseLease(lease); len(validation.IsDNS1123Subdomain(name)) > 0 {
			return fmt.Errorf("spec.leases: %q is not the name of a Lease: write the name alone, with no namespace, or configmaps/NAME or endpoints/NAME for an older lock", lease)
		}
	}
	for _, selector := range operator.ConfigMaps {
		if err := selector.check(); err != nil {
			return fmt.Errorf("spec.configMaps: %w", err)
		}
	}
	for _, singleton := range operator.Singletons {
		if len(validation.IsDNS1123Label(singleton.Resource)) > 0 || singleton.Name == "" {
			return fmt.Errorf("spec.singletons: %q %q names no object: give a name, and a resource in the lower-case plural, such as configmaps", singleton.Resource, singleton.Name)
		}
	}
	return nil
}

func checkKind(kind GroupKind) error {
	if kind.Group != "" && len(validation.IsDNS1123Subdomain(kind.Group)) > 0 {
		return fmt.Errorf("%q is not an API group: write the group alone, with no version", kind.Group)
	}
	if len(validation.IsDNS1035Label(strings.ToLower(kind.Kind))) > 0 {
		return fmt.Errorf("%q is not a kind: write one such as Elasticsearch", kind.Kind)
	}
	return nil
}

func compileRoot(rank int, root Root) (kind *rootKind, err error) {
	if err := checkKind(root.GroupKind); err != nil {
		return nil, err
	}
	if root.Group == GroupVersion.Group {
		return nil, errors.New("this is one of Shardgate's own kinds: list the kinds that the operator reconciles")
	}
	for _, label := range root.ChildLabels {
		for _, key := range append(slices.Sorted(maps.Keys(label.When)), label.Name, cmp.Or(label.Namespace, label.Name)) {
			if len(validation.IsQualifiedName(key)) > 0 {
				return nil, fmt.Errorf("childLabels: %q is not a label key: write one such as example.com/cluster", key)
			}
		}
	}
	kind = &rootKind{rank: rank, passive: root.Passive}
	for _, reference := range root.References {
		path, err := parsePath(reference.Path)
		if err != nil {
			return nil, fmt.Errorf("references: %w", err)
		}
		kind.references = append(kind.references, compiledReference{path, GroupKind{Group: reference.Group, Kind: reference.Kind}, reference.Path})
	}
	if root.GroupBy != "" {
		if kind.groupBy, err = parsePath(root.GroupBy); err != nil {
			return nil, fmt.Errorf("groupBy: %w", err)
		}
	}
	if root.Healthy != "" {
		if kind.healthy, err = compileExpression(root.Healthy); err != nil {
			return nil, fmt.Errorf("healthy %w", err)
		}
	}
	if root.Busy != "" {
		if kind.busy, err = compileExpression(root.Busy); err != nil {
			return nil, fmt.Errorf("busy %w", err)
		}
	}
	return kind, nil
}

// Configuration returns the part of the policy that proxies need. The caller sets its Revision. Its lists are sorted, so
// that reordering the spec does not count as a change.
func (p *Policy) Configuration() *Configuration {
	operator := p.Operator.DeepCopy()
	config := &Configuration{
		Links:        Links{Owners: sortedSet(operator.Owners), Children: cmp.Or(operator.Children, ChildrenHidden)},
		Shards:       slices.Sorted(maps.Keys(p.accepts)),
		DefaultShard: p.Spec.DefaultShard,
		Leases:       sortedSet(operator.Leases),
		Singletons:   sortedSet(operator.Singletons),
		Settle:       *cmp.Or(operator.Settle, &metav1.Duration{Duration: defaultSettle}),
	}
	for _, root := range operator.Roots {
		config.Links.Roots = append(config.Links.Roots, RootLinks{GroupKind: root.GroupKind, ChildLabels: sortedSet(root.ChildLabels)})
	}
	config.Links.Roots = sortedSet(config.Links.Roots)
	for _, shard := range p.Spec.Shards {
		if shard.KeepLeases {
			config.KeepLeases = shard.Name
		}
		if limits := shard.Limits; limits != nil && *limits != (ShardLimits{}) {
			if config.Limits == nil {
				config.Limits = map[string]ShardLimits{}
			}
			config.Limits[shard.Name] = *limits.DeepCopy()
		}
	}
	if operator.Handover == HandoverRestart {
		config.Handover = HandoverRestart
	}
	return config
}

// sortedSet sorts values in place and removes duplicates. It compares their printed form, which is stable because fmt
// sorts the keys of maps.
func sortedSet[T any](values []T) []T {
	compare := func(a, b T) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) }
	slices.SortFunc(values, compare)
	return slices.CompactFunc(values, func(a, b T) bool { return compare(a, b) == 0 })
}
