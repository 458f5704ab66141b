package preview

import (
	"context"
	"fmt"
	"time"
)

// ending is how a trial came to its end.
type ending struct {
	at time.Time
	// reason, if it is set, makes every unit inconclusive.
	reason string
}

// awaitRest returns when every unit has been reconciled and nothing has changed for a while, or when the operator has
// been silent for so long that the rest will not be. No wait decides a verdict by itself: a unit is inconclusive unless
// there is proof of its reconcile.
func (t *trial) awaitRest(ctx context.Context, progress Progress) (ending, error) {
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	quiet := t.options.Quiet
	patience := max(t.options.Timeout/4, 4*quiet)
	atRest := func() bool {
		state := t.record.state()
		return state.silence >= quiet && state.reconciled == len(t.fleet.units) || state.silence >= patience
	}
	for cleared := false; ; {
		state, last := t.record.state(), progress
		progress.Units, progress.Reconciled, progress.Writes = len(t.fleet.units), state.reconciled, state.writes
		if progress != last {
			t.options.Progress(progress)
		}
		if !cleared && state.silence >= 2*quiet {
			cleared = true
			if err := t.clearSilentRoots(ctx); err != nil {
				return ending{at: time.Now()}, err
			}
		}
		if atRest() && t.closeIf(atRest) {
			return ending{at: time.Now()}, nil
		}
		select {
		case <-ctx.Done():
			return ending{at: time.Now()}, ctx.Err()
		case <-ticker.C:
		}
	}
}

// clearSilentRoots takes the status from the roots whose disguise the operator had no reason to notice.
func (t *trial) clearSilentRoots(ctx context.Context) error {
	for resource, roots := range t.record.takeRootsToClear() {
		for _, root := range roots {
			if err := t.overlay.Edit(ctx, resource, root.ref.Namespace, root.ref.Name, clearStatus); err != nil {
				return err
			}
		}
	}
	return nil
}

// endOfTime tells an operator that was still on its way through the fleet from one that keeps changing a few objects.
// The first may have had more to do for any unit.
func (t *trial) endOfTime(at time.Time) ending {
	end := ending{at: at}
	if !t.called.Load() {
		end.reason = fmt.Sprintf("the operator made no request within %s", t.options.Timeout)
	} else if state := t.record.state(); state.silence == 0 {
		end.reason = fmt.Sprintf("the operator read no root within %s", t.options.Timeout)
	} else if at.Sub(state.lastProof) < t.options.Quiet {
		end.reason = fmt.Sprintf("the operator was still at work after %s: raise --timeout", t.options.Timeout)
	}
	return end
}
