package fleet

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
)

// write is a compare-and-swap of one assignment. Without before it creates, without after it deletes.
type write struct {
	before  *rules.ShardAssignment
	after   *rules.ShardAssignmentSpec
	premise *premise
}

// premise is the UID that a live read of the root must find, or none if it must find no root.
// The feed of roots may be behind the controller that wrote the assignment.
type premise struct{ uid types.UID }

// perform makes the first write, which is the lead's if it has one, and then the others together.
func (f *fleet) perform(ctx context.Context, writes []write) error {
	if len(writes) == 0 {
		return nil
	}
	if err := f.write(ctx, writes[0]); err != nil {
		return err
	}
	var others errgroup.Group
	others.SetLimit(workers)
	for _, w := range writes[1:] {
		others.Go(func() error { return f.write(ctx, w) })
	}
	if err := others.Wait(); err != nil {
		return err
	}
	f.announce(writes)
	return nil
}

func (f *fleet) write(ctx context.Context, w write) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	if w.premise != nil {
		if err := f.check(ctx, w.before.Spec.Root, w.premise); err != nil {
			return cluster.Remedy(err)
		}
	}
	if w.after == nil {
		return cluster.Remedy(f.deleteExactly(ctx, w.before)) // The watch takes it out of the ledger.
	}

	assignment := &rules.ShardAssignment{Spec: *w.after.DeepCopy()}
	var err error
	if w.before == nil {
		assignment.Name, assignment.Labels = rules.AssignmentName(f.name, w.after.Root), map[string]string{rules.RulesLabel: f.name}
		err = f.cluster.Create(ctx, assignment)
	} else {
		w.before.ObjectMeta.DeepCopyInto(&assignment.ObjectMeta)
		// One empty entry clears them, which spares the API server and every proxy their upkeep.
		assignment.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		err = f.cluster.Update(ctx, assignment)
	}
	if err != nil {
		return cluster.Remedy(err)
	}
	assignment.ManagedFields = nil
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ledger.wrote(assignment)
	if assignment.Spec.Draining {
		f.pollNow.send()
	}
	return nil
}

func (f *fleet) check(ctx context.Context, ref rules.RootReference, premise *premise) error {
	var found types.UID
	// The kind is looked up afresh, since a version that is no longer served answers NotFound too.
	resource, err := f.cluster.Find(ctx, ref.GroupKind)
	if err == nil {
		var root *metav1.PartialObjectMetadata
		if root, err = f.cluster.Metadata(ctx, resource, ref.Namespace, ref.Name); root != nil {
			found = root.UID
		}
	}
	if err != nil && !errors.Is(err, cluster.ErrNotInstalled) {
		return fmt.Errorf("reading %s: %w", ref, err)
	}
	if found != premise.uid {
		return errBehind
	}
	return nil
}

// announce logs what a unit's writes did, and counts the handover that they ended, if any.
func (f *fleet) announce(writes []write) {
	for _, w := range writes {
		if w.after == nil {
			continue
		}
		attrs := []any{"root", w.after.Root.String(), "shard", w.after.Shard, "reason", w.after.Reason}
		switch {
		case w.before == nil || w.before.Spec.Shard == "" && w.after.Shard != "":
			f.log.Info("assigned", attrs...)
		case w.before.Spec.Shard != w.after.Shard:
			var took time.Duration
			if since := w.before.Spec.Since; since != nil {
				took = max(time.Since(since.Time), 0)
			}
			f.handovers.count(w.before.Spec.Shard, w.after.Shard, took)
			f.log.Info("handed over", append(attrs, "from", w.before.Spec.Shard, "seconds", took.Seconds())...)
			return
		case w.before.Spec.Draining && !w.after.Draining:
			f.log.Info("called off a handover", attrs...)
		}
	}
}
