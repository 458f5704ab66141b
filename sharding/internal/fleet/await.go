package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/heartbeat"
	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

const awaitEvery = 200 * time.Millisecond

// errOvertaken marks the errors after which the unit will not arrive, however long one waits.
var errOvertaken = errors.New("stopped waiting")

// Await waits until the unit rests where the change puts it, and its operator may write it. It calls progress whenever
// it starts to wait for something else, and outlasts an outage of the API server. It returns the shard that has the unit.
func (change *PinChange) Await(ctx context.Context, progress func(awaited string)) (string, error) {
	var shown string
	for {
		now, err := change.read(ctx)
		var awaited string
		if err == nil {
			awaited, err = change.awaited(now)
		}
		switch {
		case err == nil && awaited == "":
			return now.assignments[change.Root].Spec.Shard, nil
		case errors.Is(err, errOvertaken):
			return "", err
		case ctx.Err() != nil:
			return "", fmt.Errorf("stopped waiting for %s (%w). The change of spec.pins stays: see `shardgate status %s`",
				cmp.Or(shown, "the move"), context.Cause(ctx), change.Rules)
		case err != nil:
			awaited = fmt.Sprintf("the API server (%v)", err)
		}
		if awaited != shown {
			shown = awaited
			progress(awaited)
		}
		pause.For(ctx, awaitEvery)
	}
}

// observation is what Await knows at one moment.
type observation struct {
	rules rules.ShardRules
	// assignments has those of the unit's roots that are assigned and still exist.
	assignments map[rules.RootReference]*rules.ShardAssignment
	rootDeleted bool
	shards      map[string]proxies.Shard
}

func (change *PinChange) read(ctx context.Context) (*observation, error) {
	c := change.fleet.cluster
	now := &observation{assignments: map[rules.RootReference]*rules.ShardAssignment{}}
	if err := c.Get(ctx, client.ObjectKey{Name: change.Rules}, &now.rules); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w: ShardRules %s has been deleted", errOvertaken, change.Rules)
	} else if err != nil {
		return nil, err
	}
	for _, root := range change.roots {
		assignment := &rules.ShardAssignment{}
		switch err := c.Get(ctx, client.ObjectKey{Name: rules.AssignmentName(change.Rules, root)}, assignment); {
		case apierrors.IsNotFound(err):
		case err != nil:
			return nil, err
		case assignment.Spec.Deleted == nil:
			now.assignments[root] = assignment
		case root == change.Root:
			now.rootDeleted = true
		}
	}
	leases, _, err := listwatch.List(ctx, c.Leases(change.fleet.systemNamespace, change.Rules), proxies.Read)
	all := proxies.ByLease{}
	all.Replace(leases)
	now.shards = all.Live(time.Now())
	return now, err
}

// awaited says what is missing before the unit has arrived. It is empty if nothing is.
func (change *PinChange) awaited(now *observation) (string, error) {
	status, named := &now.rules.Status, now.assignments[change.Root]
	switch {
	case now.rootDeleted:
		return "", fmt.Errorf("%w: %s has been deleted", errOvertaken, change.Root)
	case change.Pin != nil && !slices.Contains(now.rules.Spec.Pins, *change.Pin):
		return "", fmt.Errorf("%w: the pin has been changed or removed. If ShardRules %s comes from Git, add the pin there", errOvertaken, change.Rules)
	case status.ObservedGeneration < change.generation && heartbeat.Stopped(status):
		return "a controller to start", nil
	case status.ObservedGeneration < change.generation || named == nil:
		return "the controller", nil
	}
	spec := &named.Spec
	// After an unpin, a rollout may take the unit on at once, so any shard but the pin's will do.
	placed := spec.Pinned == (change.Pin != nil) && (spec.Shard == change.To || change.Pin == nil && spec.Shard != change.From)
	switch {
	case spec.Draining && len(now.shards[spec.Shard].Proxies) == 0:
		return fmt.Sprintf("the last writes of a silent proxy of %s, which get %v", spec.Shard, proxylease.WaitOut), nil
	case spec.Draining:
		return fmt.Sprintf("the proxies of %s to let go of the unit", spec.Shard), nil
	case !placed && change.Pin != nil && !slices.Contains(SpecInForce(&now.rules).Pins, *change.Pin):
		return "the controller to put the pin in force, which one of an earlier release never does", nil
	case !placed && strings.Contains(spec.Reason, "waiting for"):
		return fmt.Sprintf("the controller (%s)", spec.Reason), nil
	case !placed:
		return "the controller", nil
	case spec.Shard == "":
		return "", nil
	}
	shard := now.shards[spec.Shard]
	if lacks := shard.Lacks(spec.Shard); lacks != "" {
		return lacks, nil
	}
	if !shard.MayWrite(slices.Collect(maps.Keys(now.assignments)), func(root rules.RootReference) *rules.ShardAssignment { return now.assignments[root] }) {
		return fmt.Sprintf("the operator of %s to read the unit, and for settle", spec.Shard), nil
	}
	return "", nil
}
