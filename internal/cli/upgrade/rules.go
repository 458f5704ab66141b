package upgrade

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/upgraderecord"
	"shardgate.dev/shardgate/rules"
)

// The names of the commands.
const (
	commandAdopt  = "adopt"
	commandBegin  = "upgrade begin"
	commandStart  = "rollout start"
	commandFinish = "upgrade finish"
	commandCancel = "upgrade cancel"
	commandRemove = upgraderecord.Remove
)

type record = upgraderecord.Record

// recordedRules is a ShardRules with its record.
type recordedRules struct {
	*rules.ShardRules
	record
}

func (c Cluster) readRules(ctx context.Context, name string) (*recordedRules, error) {
	r := &recordedRules{ShardRules: &rules.ShardRules{}}
	if err := c.Get(ctx, client.ObjectKey{Name: name}, r.ShardRules); err != nil {
		return nil, err
	}
	var err error
	r.record, err = upgraderecord.Read(r.ShardRules)
	return r, err
}

func (r *recordedRules) storeRecord() { r.record.Write(r.ShardRules) }

// after returns the ShardRules as a series of edits would leave it.
func (r *recordedRules) after(edits ...func(*recordedRules)) *recordedRules {
	edited := &recordedRules{ShardRules: r.DeepCopy(), record: r.record}
	for _, edit := range edits {
		edit(edited)
	}
	edited.storeRecord()
	return edited
}

// shard returns the entry of spec.shards. If there is none, it returns one whose changes have no effect.
func (r *recordedRules) shard(name string) *rules.Shard {
	for i := range r.Spec.Shards {
		if r.Spec.Shards[i].Name == name {
			return &r.Spec.Shards[i]
		}
	}
	return &rules.Shard{}
}

func (r *recordedRules) addShard(name string, images rules.ImageGlobs) {
	if r.shard(name).Name == "" {
		r.Spec.Shards = append(r.Spec.Shards, rules.Shard{Name: name, Images: &images})
	}
}

// dropShard also removes the shard's pins, which would make the spec invalid.
func (r *recordedRules) dropShard(name string) {
	r.unpinFrom(name)
	r.Spec.Shards = slices.DeleteFunc(r.Spec.Shards, func(shard rules.Shard) bool { return shard.Name == name })
}

func (r *recordedRules) unpinFrom(shard string) {
	r.Spec.Pins = slices.DeleteFunc(r.Spec.Pins, func(pin rules.Pin) bool { return pin.Shard == shard })
}

// redirect makes the default and the rules give to one shard what they gave to another.
func (r *recordedRules) redirect(from, to string) {
	if r.Spec.DefaultShard == from {
		r.Spec.DefaultShard = to
	}
	for i := range r.Spec.Rules {
		rule := &r.Spec.Rules[i]
		if rule.Shard == from {
			rule.Shard = to
		}
		if weight, named := rule.Spread[from]; named {
			rule.Spread[to] += weight
			delete(rule.Spread, from)
		}
	}
}

func markUnfinished(command string) func(*recordedRules) {
	return func(r *recordedRules) { r.Unfinished = command }
}

// editRules applies edits to the latest version of a ShardRules.
func (c Cluster) editRules(name string, edits ...func(*recordedRules)) action {
	return func(ctx context.Context) error {
		before, err := c.readRules(ctx, name)
		if err != nil {
			return err
		}
		after := before.after(edits...)
		if err := approve(before, after); err != nil {
			return err
		}
		return c.Patch(ctx, after.ShardRules, client.MergeFromWithOptions(before.ShardRules, client.MergeFromWithOptimisticLock{}))
	}
}

// awaitRules waits until a status of the latest spec passes a check.
func (c Cluster) awaitRules(name, what string, check func(*recordedRules) bool) action {
	return func(ctx context.Context) error {
		r, err := c.readRules(ctx, name)
		switch {
		case err != nil:
			return err
		case r.Status.ObservedGeneration != r.Generation || r.Status.Configuration == nil || !check(r):
			return waitingFor("%s (%s)", what, r.statusMessage())
		}
		return nil
	}
}

func (r *recordedRules) statusMessage() string {
	ready := meta.FindStatusCondition(r.Status.Conditions, rules.ConditionReady)
	if ready == nil || r.Status.ObservedGeneration != r.Generation {
		return "the controller has not seen the latest spec"
	}
	return ready.Message
}

func (r *recordedRules) readyReason() string {
	return ptr.Deref(meta.FindStatusCondition(r.Status.Conditions, rules.ConditionReady), metav1.Condition{}).Reason
}

// readAdopted reads the rules of an adopted operator, and makes the checks that all the later commands share.
// It refuses the command while another one is unfinished, unless that one is among those that it may take over from.
func (c Cluster) readAdopted(ctx context.Context, name string, mayTakeOver ...string) (*recordedRules, error) {
	r, err := c.readRules(ctx, name)
	switch {
	case apierrors.IsNotFound(err):
		return nil, errNoRules(name)
	case err != nil:
		return nil, err
	case r.Unfinished != "" && !slices.Contains(mayTakeOver, r.Unfinished):
		return nil, r.errUnfinished()
	case len(r.Spec.Pods) == 0:
		return nil, fmt.Errorf("ShardRules %s selects no Pods: run `shardgate adopt WORKLOAD --name %[1]s` first", name)
	case r.DeletionTimestamp != nil && r.To != "":
		return nil, fmt.Errorf("ShardRules %s was deleted during an upgrade, and no unit can move until it is back: "+
			"save it with `kubectl get shardrules %[1]s -o yaml`, remove its finalizers, and create it again at once", name)
	case r.DeletionTimestamp != nil:
		return nil, fmt.Errorf("ShardRules %s is being deleted: run `shardgate remove %[1]s`", name)
	}
	if _, err := r.Spec.Compile(); err != nil {
		return nil, fmt.Errorf("ShardRules %s is invalid: %w", name, err)
	}
	if err := r.checkNoPendingEdit(); err != nil {
		return nil, err
	}
	return r, c.checkController(ctx, name)
}

func errNoRules(name string) error {
	return fmt.Errorf("there is no ShardRules %q: `kubectl get shardrules` lists them, and `shardgate adopt` creates one", name)
}

func (r *recordedRules) errUnfinished() error {
	return fmt.Errorf("`shardgate %s` has not finished for ShardRules %s: wait for it or, if it was interrupted, run it again", r.Unfinished, r.Name)
}

func (r *recordedRules) errNoUpgrade() error {
	return fmt.Errorf("no upgrade of %s is in progress: `shardgate upgrade begin %[1]s` begins one", r.Name)
}

// newPlan starts the plan of a command.
func newPlan(command string, r *recordedRules) *Plan {
	plan := &Plan{Command: command, Rules: r.Name}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(r.Labels)), maps.Keys(r.Annotations))
	if command != commandStart && slices.ContainsFunc(keys, isTracking) {
		plan.note("another tool manages ShardRules %s, and may undo this command: commit what --print writes first, or suspend that tool", r.Name)
	}
	return plan
}
