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
	// outageLimit lets a wait of hours outlive a restart of the API server.
	outageLimit = 2 * time.Minute
)

// ErrAbortedAndGone says that an abort has ended, and has let the rollout's deletion go through.
var ErrAbortedAndGone = errors.New("the abort has ended, and the rollout has been deleted")

// Follow shows a rollout as it changes, and returns it once a status of its latest spec is not Progressing.
func Follow(ctx context.Context, c client.Reader, rollout *rules.ShardRollout, show func(*rules.ShardRollout)) (*rules.ShardRollout, error) {
	for answered := time.Now(); !current(rollout) || rollout.Status.Phase == rules.PhaseProgressing; {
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

// ExitCode is what a command that has waited exits with.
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
