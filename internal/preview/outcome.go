package preview

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/preview/overlay"
	"shardgate.dev/shardgate/internal/preview/result"
)

// outcome is what one version would do. Its record no longer changes.
type outcome struct {
	*record
	// changes has those to shared objects under nil.
	changes map[*unit][]change
	// incomplete says of a unit why the version might do more than its changes.
	incomplete map[*unit]string
	// unhealthy has the units with a healthy root that the version made unhealthy. deferred has those with a root whose
	// status says that changes wait for the user's leave.
	unhealthy, deferred sets.Set[*unit]
	// restless says that objects were still changing at the end.
	restless bool
}

func (t *trial) outcome(ctx context.Context, end ending) (*outcome, error) {
	t.record.close()
	o := &outcome{
		record: t.record, changes: map[*unit][]change{}, incomplete: map[*unit]string{},
		unhealthy: sets.New[*unit](), deferred: sets.New[*unit](),
	}
	o.restless = end.reason == "" && end.at.Sub(o.lastActivity) < t.options.Quiet
	for written := range t.overlay.Written() {
		if t.fleet.isHousekeeping(written.Key) {
			continue
		}
		place, err := t.owners.placeOf(ctx, written.Key, written.Original, written.Current)
		if err != nil {
			return nil, fmt.Errorf("looking for the unit of %s %s/%s: %w", written.GroupResource, written.Namespace, written.Name, err)
		}
		o.add(written, place)
	}

	for _, refused := range o.refusedHarm {
		o.addChange(refused.change, refused.place)
	}

	rejected, rejectedUnknown := sets.New[*unit](), false
	for _, place := range o.rejected {
		rejectedUnknown = rejectedUnknown || place.unknown
		rejected.Insert(place.units...)
	}
	for _, unit := range t.fleet.units {
		switch {
		case end.reason != "":
			o.incomplete[unit] = end.reason
		case rejected.Has(unit):
			o.incomplete[unit] = "the API server refused one of the operator's writes"
		case rejectedUnknown:
			o.incomplete[unit] = "the API server refused a write to an object that could belong to any unit"
		case !o.reconciled.Has(unit):
			o.incomplete[unit] = "the operator gave no sign of having reconciled it"
		case end.at.Sub(o.lastChange[unit]) < t.options.Quiet:
			o.incomplete[unit] = "the operator did not stop changing it"
		case o.provoked.Has(unit):
			o.incomplete[unit] = "the operator acted only after it was shown a root without its status"
		}
	}
	return o, nil
}

func (o *outcome) add(written overlay.Written, place place) {
	if written.GroupResource == secrets {
		o.secretValues.Insert(valuesOf(written.Original)...).Insert(valuesOf(written.Current)...)
	}
	if root := o.fleet.rootAt(written.Key); root != nil && written.Original != nil && written.Current != nil {
		o.readRoot(root, written.Original, written.Current)
	}
	net := o.fleet.changeOf(written.Original, written.Current)
	// An object that the operator has just made has nothing to lose.
	if worst := o.worst[written.Key]; written.Original != nil {
		if worst.verdict().Compare(net.verdict()) > 0 || worst.action == result.Evict && net.action == result.Delete {
			net = worst
		}
	}
	o.addChange(net, place)
}

func (o *outcome) addChange(c change, place place) {
	if c.action == "" || place.leftOut {
		return
	}
	for _, unit := range place.units {
		o.changes[unit] = append(o.changes[unit], c)
	}
	if len(place.units) == 0 {
		o.changes[nil] = append(o.changes[nil], c)
	}
}

func (o *outcome) doesHarm() bool {
	for _, changes := range o.changes {
		if slices.ContainsFunc(changes, change.isHarmful) {
			return true
		}
	}
	return false
}

// readRoot takes the preview's own edits out of a root, and notes what its status says.
func (o *outcome) readRoot(root *root, original, current *unstructured.Unstructured) {
	removeDisguise(current)
	if o.cleared.Has(root) {
		// A status that was written from nothing cannot be compared with one that has a history.
		current.Object["status"] = original.Object["status"]
		return
	}
	if root.healthy && !o.fleet.isHealthy(root.ref.GroupKind, current) {
		o.unhealthy.Insert(root.unit)
	}
	if hasCondition(current, "RequiresUpdate") {
		o.deferred.Insert(root.unit)
	}
}
