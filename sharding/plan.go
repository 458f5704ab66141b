package sharding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/offline"
	"shardgate.dev/shardgate/sharding/internal/rollout"
)

// Preview is what applying some manifests would do.
type Preview struct {
	Rules    []RulesPreview   `json:"rules,omitempty"`
	Rollouts []RolloutPreview `json:"rollouts,omitempty"`
	// Notes say what the plan has had to suppose.
	Notes []string `json:"notes,omitempty"`
}

// Plan previews the ShardRules and ShardRollouts among the objects, and passes over all others. It changes nothing.
// Shardgate need not be installed.
func Plan(ctx context.Context, config *rest.Config, systemNamespace string, objects []*unstructured.Unstructured) (*Preview, error) {
	c, err := cluster.New(config)
	if err != nil {
		return nil, err
	}
	p := &planner{cluster: c, systemNamespace: systemNamespace}
	preview := &Preview{}
	if _, err := c.Find(ctx, rules.GroupKind{Group: rules.GroupVersion.Group, Kind: "ShardRules"}); err == nil {
		p.installed = true
	} else if errors.Is(err, kinds.ErrNotInstalled) {
		preview.Notes = []string{"Shardgate is not installed, so no unit has a shard yet"}
	} else {
		return nil, cluster.Remedy(err)
	}
	return p.plan(ctx, preview, objects)
}

// PlanLocal is Plan for a cluster that has only the roots and the namespaces among the objects. It makes no request.
func PlanLocal(ctx context.Context, objects []*unstructured.Unstructured) (*Preview, error) {
	note := "no cluster was read, so no unit has a shard yet, and no root's children or indirect owners are known"
	return (&planner{local: objects}).plan(ctx, &Preview{Notes: []string{note}}, objects)
}

type planner struct {
	// cluster is nil if the roots are among the local objects.
	cluster *cluster.Cluster
	local   []*unstructured.Unstructured
	// installed says that the cluster has Shardgate's kinds.
	installed       bool
	systemNamespace string
	fleets          map[string]*offline.Fleet
}

func (p *planner) plan(ctx context.Context, preview *Preview, objects []*unstructured.Unstructured) (*Preview, error) {
	p.fleets = map[string]*offline.Fleet{}
	var rollouts []*unstructured.Unstructured
	for _, object := range objects {
		kind := object.GroupVersionKind()
		switch {
		case kind.Group != rules.GroupVersion.Group && kind.Kind != "ShardRules" && kind.Kind != "ShardRollout":
		case kind.GroupVersion() != rules.GroupVersion:
			return nil, fmt.Errorf("%s %s: unknown apiVersion %s: write %s", kind.Kind, object.GetName(), object.GetAPIVersion(), rules.GroupVersion)
		case kind.Kind == "ShardRules":
			planned, err := p.planRules(ctx, object)
			if err != nil {
				return nil, err
			}
			preview.Rules = append(preview.Rules, planned)
		case kind.Kind == "ShardRollout":
			rollouts = append(rollouts, object)
		default:
			return nil, fmt.Errorf("%s %s cannot be planned: write kind ShardRules or ShardRollout", kind.Kind, object.GetName())
		}
	}
	for _, object := range rollouts {
		planned, err := p.planRollout(ctx, object)
		if err != nil {
			return nil, err
		}
		preview.Rollouts = append(preview.Rollouts, planned)
	}
	if len(preview.Rules)+len(preview.Rollouts) == 0 {
		return nil, errors.New("found no ShardRules and no ShardRollout: name a file that has one")
	}
	return preview, nil
}

func (p *planner) planRules(ctx context.Context, object *unstructured.Unstructured) (RulesPreview, error) {
	written, stored := &rules.ShardRules{}, &rules.ShardRules{}
	if err := manifest.Decode(object, written); err != nil {
		return RulesPreview{}, err
	}
	if len(validation.IsDNS1123Subdomain(written.Name))+len(validation.IsValidLabelValue(written.Name)) > 0 {
		return RulesPreview{}, fmt.Errorf("%q is not a name for a ShardRules: use up to 63 lower-case letters, digits, dots and dashes", written.Name)
	}
	if p.fleets[written.Name] != nil {
		return RulesPreview{}, fmt.Errorf("ShardRules %s is there twice: remove one", written.Name)
	}
	if p.installed {
		if err := p.cluster.Get(ctx, client.ObjectKey{Name: written.Name}, stored); client.IgnoreNotFound(err) != nil {
			return RulesPreview{}, cluster.Remedy(err)
		}
	}
	stored.Name, stored.Spec = written.Name, written.Spec
	fleet, err := p.read(ctx, stored)
	if err != nil {
		return RulesPreview{}, err
	}
	rollouts, err := p.rolloutsOf(ctx, written.Name)
	if err != nil {
		return RulesPreview{}, err
	}
	override := rollout.NewChain(rollouts).Override
	preview := previewRules(fleet, fleet.Snapshot(override).Units)
	preview.Warnings = append(preview.Warnings, approvalWarning(fleet, override)...)
	return preview, nil
}

// fleetOf returns the fleet of a ShardRules: by the spec that is being planned if there is one, else by the stored one.
func (p *planner) fleetOf(ctx context.Context, name string) (*offline.Fleet, error) {
	if known := p.fleets[name]; known != nil {
		return known, nil
	}
	if !p.installed {
		return nil, fmt.Errorf("the input has no ShardRules called %q: add its file with -f", name)
	}
	stored, err := ListRules(ctx, p.cluster, name)
	if err != nil {
		return nil, err
	}
	return p.read(ctx, &stored[0])
}

func (p *planner) read(ctx context.Context, shardRules *rules.ShardRules) (fleet *offline.Fleet, err error) {
	switch {
	case p.installed:
		fleet, err = offline.Read(ctx, p.cluster, p.systemNamespace, shardRules)
	case p.cluster != nil:
		fleet, err = offline.ReadRoots(ctx, p.cluster, shardRules)
	default:
		fleet, err = offline.FromObjects(shardRules, p.local)
	}
	if err != nil {
		return nil, fmt.Errorf("ShardRules %s: %w", shardRules.Name, err)
	}
	p.fleets[shardRules.Name] = fleet
	return fleet, nil
}

// ListRules returns the ShardRules of this name, or all if the name is empty. An unknown name is an error that lists the known.
func ListRules(ctx context.Context, reader client.Reader, name string) ([]rules.ShardRules, error) {
	var list rules.ShardRulesList
	if err := reader.List(ctx, &list); err != nil || name == "" {
		return list.Items, cluster.Remedy(err)
	}
	var known []string
	for i, item := range list.Items {
		if item.Name == name {
			return list.Items[i : i+1], nil
		}
		known = append(known, item.Name)
	}
	return nil, fmt.Errorf("there is no ShardRules called %q: apply it, or name one that the cluster has (%s)", name, cmp.Or(strings.Join(known, ", "), "none"))
}

// RolloutPreview is what one ShardRollout would move, step by step.
type RolloutPreview = rollout.Preview

func (p *planner) rolloutsOf(ctx context.Context, shardRules string) ([]rules.ShardRollout, error) {
	if !p.installed {
		return nil, nil
	}
	var list rules.ShardRolloutList
	err := p.cluster.List(ctx, &list)
	return slices.DeleteFunc(list.Items, func(r rules.ShardRollout) bool { return r.Spec.ShardRules != shardRules }), cluster.Remedy(err)
}

func (p *planner) planRollout(ctx context.Context, object *unstructured.Unstructured) (RolloutPreview, error) {
	written := &rules.ShardRollout{}
	if err := manifest.Decode(object, written); err != nil {
		return RolloutPreview{}, err
	}
	if written.Spec.ShardRules == "" {
		return RolloutPreview{}, fmt.Errorf("ShardRollout %s: spec.shardRules is missing: name a ShardRules", written.Name)
	}
	fleet, err := p.fleetOf(ctx, written.Spec.ShardRules)
	if err != nil {
		return RolloutPreview{}, err
	}
	existing, err := p.rolloutsOf(ctx, written.Spec.ShardRules)
	if err != nil {
		return RolloutPreview{}, err
	}
	preview, err := rollout.NewPreview(written, existing, new(fleet.Snapshot(rollout.NewChain(existing).Override)))
	if err != nil {
		return RolloutPreview{}, fmt.Errorf("ShardRollout %s: %w", written.Name, err)
	}
	return preview, nil
}
