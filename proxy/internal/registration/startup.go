package registration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

const configurationPoll = 200 * time.Millisecond

// setupError is an error whose text already has its cause and its remedy.
type setupError struct{ error }

// awaitConfiguration waits until the controller has published a configuration that has this shard.
func (r *Registration) awaitConfiguration(ctx context.Context) error {
	for logged := false; ; logged = true {
		ready, err := r.isConfigured(ctx)
		if ready || ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return r.withRemedy(err)
		}
		if !logged {
			r.Log.Info("waiting for the controller to publish these rules; if this lasts, check that `shardgate controller` runs")
		}
		pause.For(ctx, configurationPoll)
	}
}

func (r *Registration) isConfigured(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, proxylease.FenceAfter)
	defer cancel()
	var stored rules.ShardRules
	if err := r.api.Get().Resource("shardrules").Name(r.Rules).Do(ctx).Into(&stored); err != nil {
		return false, err
	}
	config := stored.Status.Configuration
	if config != nil && slices.Contains(config.Shards, r.Assignments.Shard()) {
		return true, nil
	}
	// The spec is read only to tell a mistyped name from a controller that is behind.
	var named []string
	for _, shard := range stored.Spec.Shards {
		named = append(named, shard.Name)
	}
	if !slices.Contains(named, r.Assignments.Shard()) {
		return false, setupError{fmt.Errorf("ShardRules %q has no shard %q, only %s: correct --shard, or add the shard to spec.shards",
			r.Rules, r.Assignments.Shard(), strings.Join(named, ", "))}
	}
	if ready := meta.FindStatusCondition(stored.Status.Conditions, "Ready"); ready != nil && ready.Message != r.lastReadyMessage {
		r.lastReadyMessage = ready.Message
		r.Log.Warn("the rules are not in force for this shard", "reason", ready.Reason, "message", ready.Message)
	}
	return false, nil
}

func (r *Registration) noSuchRules() error {
	return setupError{fmt.Errorf("there is no ShardRules %q: correct --rules, or apply it first (`kubectl get shardrules` lists them)", r.Rules)}
}

// withRemedy rewords an error at start-up, so that it tells the user what to do.
func (r *Registration) withRemedy(err error) error {
	var status apierrors.APIStatus
	switch {
	case errors.As(err, new(setupError)):
		return err
	case kinds.IsAbsent(err, r.SystemNamespace) && errors.As(err, &status) && status.Status().Details.Kind == "namespaces":
		return fmt.Errorf("the system namespace %q does not exist: run `shardgate install`, or correct --system-namespace", r.SystemNamespace)
	case kinds.IsAbsent(err, r.Rules):
		return r.noSuchRules()
	case apierrors.IsNotFound(err):
		return errors.New("the CRDs of shardgate.dev (ShardRules, ShardAssignment) are not installed in this cluster: run `shardgate install`")
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: grant the proxy the RBAC that `shardgate inject` writes", err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server at %s rejects the proxy's credentials: check --kubeconfig and --context", r.Config.Host)
	case errors.As(err, &status):
		return fmt.Errorf("joining ShardRules %q: %w", r.Rules, err)
	default:
		return fmt.Errorf("cannot reach the API server at %s (%w): check that it runs, and --kubeconfig, --context or KUBECONFIG", r.Config.Host, err)
	}
}
