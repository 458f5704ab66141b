package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// PinChange says how the pins of a unit were changed, and where the unit goes as a result.
type PinChange struct {
	// Rules names the ShardRules that has the pins.
	Rules string `json:"rules"`
	// Root is the root that was named. Lead is absent if it does not exist.
	Root rules.RootReference  `json:"root"`
	Lead *rules.RootReference `json:"lead,omitempty"`
	// Pin is the unit's only pin from now on. It is absent after an unpin.
	Pin *rules.Pin `json:"pin,omitempty"`
	// Removed has the unit's earlier pins.
	Removed []rules.Pin `json:"removed,omitempty"`
	// From is the shard that had the unit, and To the shard where it belongs now. Each is empty for none.
	From   string `json:"from"`
	To     string `json:"to"`
	Reason string `json:"reason,omitempty"`
	// Awaited, if not empty, says what the move has to wait for.
	Awaited string `json:"awaited,omitempty"`

	fleet      *Fleet
	roots      []rules.RootReference
	generation int64
}

// Pin makes a pin on a root the only pin of its unit. It changes nothing if the shard could not take the unit now.
func (f *Fleet) Pin(ctx context.Context, root rules.RootReference, shard string) (*PinChange, error) {
	if len(f.Roots.Unit(root)) == 0 {
		return nil, f.errUnknown(root)
	}
	pin := rules.Pin{Kind: root.Kind, Namespace: root.Namespace, Name: root.Name, Shard: shard}
	if _, ambiguous := f.Policy.PinnedRoot(pin); ambiguous != nil {
		pin.Group = root.Group
	}
	return f.repin(ctx, root, &pin)
}

// Unpin removes every pin of a root's unit. The root need not exist, if a pin names it.
func (f *Fleet) Unpin(ctx context.Context, root rules.RootReference) (*PinChange, error) {
	return f.repin(ctx, root, nil)
}

func (f *Fleet) errUnknown(root rules.RootReference) error {
	return fmt.Errorf("%s does not exist: check the name, and the namespace with -n. `shardgate units %s` lists the units", root, f.Name)
}

// conflictBackoff outlasts a burst of status updates, each of which changes the resourceVersion too.
var conflictBackoff = wait.Backoff{Steps: 40, Duration: 10 * time.Millisecond, Factor: 1.1, Jitter: 1}

// repin decides again after each conflict, so it loses nobody's edit and is checked against the spec that it changes.
func (f *Fleet) repin(ctx context.Context, root rules.RootReference, pin *rules.Pin) (change *PinChange, err error) {
	err = retry.RetryOnConflict(conflictBackoff, func() error {
		before := &rules.ShardRules{}
		if err := f.cluster.Get(ctx, client.ObjectKey{Name: f.Name}, before); err != nil {
			return err
		}
		after := before.DeepCopy()
		if change, err = f.editPins(after, root, pin); err != nil {
			return err
		}
		if !slices.Equal(after.Spec.Pins, before.Spec.Pins) {
			// The CRDs of an earlier release would drop the pins without a word, unless validation is strict.
			patch := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
			if err := f.cluster.Patch(ctx, after, patch, client.FieldValidation(metav1.FieldValidationStrict)); err != nil {
				return fmt.Errorf("changing spec.pins of ShardRules %s: %w", f.Name, err)
			}
		}
		change.generation = after.Generation
		return nil
	})
	return change, cluster.Remedy(err)
}

// editPins replaces the pins of a root's unit with one pin, or with none, and judges the unit as the controller will.
func (f *Fleet) editPins(object *rules.ShardRules, root rules.RootReference, pin *rules.Pin) (*PinChange, error) {
	members := f.Roots.Unit(root)
	change := &PinChange{Rules: f.Name, Root: root, Pin: pin, fleet: f, roots: []rules.RootReference{root}}
	for _, member := range members {
		if member.Ref != root {
			change.roots = append(change.roots, member.Ref)
		}
	}
	object.Spec.Pins = slices.DeleteFunc(object.Spec.Pins, func(old rules.Pin) bool {
		if pin != nil && old == *pin || !slices.ContainsFunc(change.roots, func(root rules.RootReference) bool { return Names(old, root) }) {
			return false
		}
		change.Removed = append(change.Removed, old)
		return true
	})
	if pin != nil && !slices.Contains(object.Spec.Pins, *pin) {
		object.Spec.Pins = append(object.Spec.Pins, *pin)
	}
	switch {
	case len(members) == 0 && len(change.Removed) == 0:
		return nil, f.errUnknown(root)
	case len(members) == 0:
		return change, nil
	}

	active := f.Units.Rules()
	if pin != nil && !active.Policy.HasShard(pin.Shard) {
		return nil, fmt.Errorf("ShardRules %s has no shard called %q: name one of %s", f.Name, pin.Shard, strings.Join(active.Configuration.Shards, ", "))
	}
	_, invalid := object.Spec.Compile()
	switch {
	case object.DeletionTimestamp != nil:
		return nil, fmt.Errorf("ShardRules %s is being deleted, so no unit moves: see `shardgate status %[1]s`", f.Name)
	case invalid != nil:
		return nil, fmt.Errorf("no unit moves while ShardRules %s is invalid, so correct this first: %w", f.Name, invalid)
	}
	// Pins take effect even while the rest of the spec waits for approval.
	spec := *active.Policy.Spec
	spec.Pins = slices.DeleteFunc(slices.Clone(object.Spec.Pins), func(p rules.Pin) bool { return !active.Policy.HasShard(p.Shard) })
	var err error
	if active.Policy, err = spec.Compile(); err != nil {
		return nil, err
	}
	unit, _ := f.Judge(members, active, f.chain.Override)
	change.Lead, change.From, change.To, change.Reason, change.Awaited = &unit.Lead, unit.Shard, unit.Target.Shard, unit.Target.Reason, unit.Awaited
	if pin != nil {
		return change, f.checkTarget(&unit, pin.Shard)
	}
	return change, nil
}

// Names says whether a pin names a root. The kind's case is ignored, so that a pin which misspells it can be removed too.
func Names(pin rules.Pin, root rules.RootReference) bool {
	return strings.EqualFold(pin.Kind, root.Kind) && (pin.Group == "" || pin.Group == root.Group) && pin.Namespace == root.Namespace && pin.Name == root.Name
}

// checkTarget says why a shard cannot take a unit that has been judged with a pin to it. A pin that waits would
// move the unit later, at a time that nobody has chosen.
func (f *Fleet) checkTarget(unit *units.Unit, shard string) error {
	target := f.Proxies.Shard(shard)
	switch {
	case !unit.Moving && unit.Shard == shard:
		return nil
	case !f.Policy.Accepts(shard, unit.Facts):
		accepts := f.Policy.Spec.Shards[slices.IndexFunc(f.Policy.Spec.Shards, func(s rules.Shard) bool { return s.Name == shard })].Accepts
		return fmt.Errorf("shard %s accepts only the versions %q, and the unit of %s has %s: name another shard, or widen accepts if that operator can manage the unit",
			shard, accepts, unit.Lead, versionsOf(unit))
	case len(target.Proxies) == 0:
		return fmt.Errorf("shard %s has no operator, since no proxy of it is live: start its operator, or name another shard", shard)
	case !target.HasClient():
		return fmt.Errorf("shard %s has no operator, since nothing lists or watches roots through its proxy: start its operator, or name another shard", shard)
	case len(target.Watches) > 0 && !unit.Watched(shard):
		return fmt.Errorf("the operator of shard %s does not watch all of the unit of %s: widen its namespaces, or name another shard", shard, unit.Lead)
	case unit.Target.Shard != shard:
		return fmt.Errorf("the unit of %s cannot go to shard %s (%s): see `shardgate status %s`", unit.Lead, shard, unit.Target.Reason, f.Name)
	}
	return nil
}

func versionsOf(unit *units.Unit) string {
	var texts []string
	for _, version := range append([]*semver.Version{unit.Version}, unit.OtherVersions...) {
		if version != nil && !slices.Contains(texts, version.String()) {
			texts = append(texts, version.String())
		}
	}
	return strings.Join(texts, " and ")
}
