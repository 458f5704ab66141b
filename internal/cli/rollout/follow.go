package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
)

const (
	pollEvery = 300 * time.Millisecond
	// outageLimit is how long Follow keeps trying while the API server fails. A wait can last hours, and should survive a restart.
	outageLimit = 2 * time.Minute
)

// ErrAbortedAndGone says that a rollout which was being deleted has finished its abort, and no longer exists.
var ErrAbortedAndGone = errors.New("the abort has ended, and the rollout has been deleted")

// Follow calls show as a rollout changes. It returns the rollout once its status describes the latest spec and is not Progressing.
func Follow(ctx context.Context, c client.Reader, rollout *rules.ShardRollout, show func(*rules.ShardRollout)) (*rules.ShardRollout, error) {
	for answered := time.Now(); !statusIsCurrent(rollout) || rollout.Status.Phase == rules.PhaseProgressing; {
		show(rollout)
		if !pause.For(ctx, pollEvery) {
			return nil, fmt.Errorf("stopped waiting for rollout %s, which goes on (%s): %w", rollout.Name, Message(rollout), context.Cause(ctx))
		}
		switch latest, err := Get(ctx, c, rollout.Name); {
		case err == nil && latest.UID != rollout.UID:
			return nil, fmt.Errorf("rollout %s was deleted and created again", rollout.Name)
		case err == nil:
			rollout, answered = latest, time.Now()
		case apierrors.IsNotFound(err) && rollout.DeletionTimestamp != nil && (rollout.Spec.Abort || rollout.Status.Aborting):
			return nil, ErrAbortedAndGone // The finalizer holds a rollout until its abort has ended.
		case apierrors.IsNotFound(err):
			return nil, fmt.Errorf("rollout %s has been deleted", rollout.Name)
		case time.Since(answered) > outageLimit:
			return nil, err
		}
	}
	return rollout, nil
}

// ExitCode returns the exit code of a command with --wait that ends in this phase.
func ExitCode(phase rules.RolloutPhase) int {
	switch phase {
	case rules.PhaseCompleted:
		return 0
	case rules.PhaseAwaitingPromotion:
		return 3
	case rules.PhasePaused:
		return 4
	case rules.PhaseAborted:
		return 5
	default:
		return 1
	}
}
