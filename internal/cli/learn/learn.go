// Package learn works out the description of an operator from its RBAC, its CRDs and the live objects. It changes
// nothing, and knows only the conventions of Kubernetes, and no particular operator.
//
// Start at Learn. It reads the evidence (evidence.go), and infers each field in a file of its own.
package learn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// Workload is a Deployment or a StatefulSet of the operator.
type Workload struct {
	Namespace, Name string
	Template        *corev1.PodTemplateSpec
}

// Why is the ground for one line of a description.
type Why struct {
	// Evidence is what was seen.
	Evidence string `json:"evidence,omitempty"`
	// Doubt is set if the line is a guess, or may be incomplete. It says what to check.
	Doubt string `json:"doubt,omitempty"`
	// pairs are the live roots that a reference joins.
	pairs [][2]rules.RootReference
}

// Line is one value of a description.
type Line[T any] struct {
	Value T `json:"value"`
	Why
}

// Root is what was learned about a root kind.
type Root struct {
	Kind        Line[rules.GroupKind]    `json:"kind"`
	ChildLabels []Line[rules.ChildLabel] `json:"childLabels,omitempty"`
	References  []Line[rules.Reference]  `json:"references,omitempty"`
	// Healthy has an empty value if the default applies.
	Healthy Line[string] `json:"healthy"`
}

// Description is what was learned about an operator.
type Description struct {
	Roots  []Root                  `json:"roots"`
	Owners []Line[rules.GroupKind] `json:"owners,omitempty"`
	Leases []Line[string]          `json:"leases,omitempty"`
	// Doubts are those that concern no single line, such as why something was left out.
	Doubts []string `json:"doubts,omitempty"`
	// Objects counts the live roots.
	Objects int `json:"objects"`
}

// ErrNoObjects is returned together with a description that rests on RBAC and schemas alone.
var ErrNoObjects = errors.New("there is nothing to learn from")

// Learn describes the operator that runs in the workloads.
func Learn(ctx context.Context, c client.Client, workloads []Workload) (*Description, error) {
	ctx, e := withoutWarnings(ctx), &evidence{client: c}
	if err := e.readOperator(ctx, workloads); err != nil {
		return nil, err
	}
	if err := e.readObjects(ctx); err != nil {
		return nil, err
	}
	e.leaveOutInputs()
	d := e.describe()
	d.Leases = e.locks
	if d.Objects == 0 {
		return d, fmt.Errorf("%w: the cluster has no %s. Create a few, wait until the operator has built them, and try again", ErrNoObjects, e.kindNames())
	}
	d.Doubts = append(d.Doubts, "Not looked for: groupBy, passive, singletons, configMaps, busy and handover. Only the operator's source tells those.")
	return d, nil
}

func (e *evidence) describe() *Description {
	d := &Description{Owners: e.owners()}
	labels := e.childLabels()
	for _, k := range e.kinds {
		d.Roots = append(d.Roots, Root{Kind: e.rootLine(k), ChildLabels: labels[k], References: e.references(k), Healthy: health(k)})
		d.Objects += len(k.objects)
	}
	// The order of the kinds helps to choose a unit's lead, so those that others refer to come first.
	unsorted := slices.Clone(d.Roots)
	slices.SortStableFunc(d.Roots, func(a, b Root) int { return referrers(unsorted, b) - referrers(unsorted, a) })
	d.Doubts = e.doubts
	return d
}

func referrers(roots []Root, target Root) (count int) {
	for _, root := range roots {
		if slices.ContainsFunc(root.References, func(r Line[rules.Reference]) bool { return r.Value.Kind == target.Kind.Value.Kind }) {
			count++
		}
	}
	return count
}

// Operator returns the description without its grounds.
func (d *Description) Operator() rules.Operator {
	operator := rules.Operator{Owners: values(d.Owners), Leases: values(d.Leases)}
	for _, root := range d.Roots {
		operator.Roots = append(operator.Roots, rules.Root{
			GroupKind: root.Kind.Value, ChildLabels: values(root.ChildLabels), References: values(root.References), Healthy: root.Healthy.Value,
		})
	}
	return operator
}

func values[T any](lines []Line[T]) (list []T) {
	for _, line := range lines {
		list = append(list, line.Value)
	}
	return list
}

// Preset returns the preset that describes the same operator, or "". The operator must reconcile the preset's first
// root kind, and hold one of its locks if it holds any. Of several such presets, the one that shares most kinds wins.
func (d *Description) Preset() (best string) {
	learned, most := d.Operator(), 0
	isLearned := func(root rules.Root) bool {
		return slices.ContainsFunc(learned.Roots, func(other rules.Root) bool { return other.GroupKind == root.GroupKind })
	}
	for _, name := range rules.Presets() {
		preset, err := (&rules.ShardRulesSpec{Preset: []string{name}}).EffectiveOperator()
		if err != nil || !isLearned(preset.Roots[0]) {
			continue
		}
		if len(learned.Leases) > 0 && len(preset.Leases) > 0 && !slices.ContainsFunc(preset.Leases, func(lease string) bool { return slices.Contains(learned.Leases, lease) }) {
			continue
		}
		if shared := len(slices.DeleteFunc(preset.Roots, func(root rules.Root) bool { return !isLearned(root) })); shared > most {
			best, most = name, shared
		}
	}
	return best
}

// withoutWarnings keeps the API server's warnings out of the log. Every kind that an operator may have made is read,
// the deprecated ones too, and the user can do nothing about that.
func withoutWarnings(ctx context.Context) context.Context {
	return logr.NewContext(ctx, logr.Discard())
}
