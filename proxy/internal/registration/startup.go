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

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/rules"
)

const configurationPoll = 200 * time.Millisecond

// setupError already names its cause and its remedy.
type setupError struct{ error }

// awaitConfiguration waits until the controller has published a configuration that has this shard.
func (m *Member) awaitConfiguration(ctx context.Context) error {
	for logged := false; ; logged = true {
		ready, err := m.isConfigured(ctx)
		if ready || ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return m.explain(err)
		}
		if !logged {
			m.Log.Info("waiting for the controller to publish these rules; if this lasts, check that `shardgate controller` runs")
		}
		pause.For(ctx, configurationPoll)
	}
}

func (m *Member) isConfigured(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, proxylease.FenceAfter)
	defer cancel()
	var stored rules.ShardRules
	if err := m.api.Get().Resource("shardrules").Name(m.Rules).Do(ctx).Into(&stored); err != nil {
		return false, err
	}
	config := stored.Status.Configuration
	if config != nil && slices.Contains(config.Shards, m.Assignments.Shard()) {
		return true, nil
	}
	// The spec is read only to tell a mistyped name from a controller that is behind.
	var named []string
	for _, shard := range stored.Spec.Shards {
		named = append(named, shard.Name)
	}
	if !slices.Contains(named, m.Assignments.Shard()) {
		return false, setupError{fmt.Errorf("ShardRules %q has no shard %q, only %s: correct --shard, or add the shard to spec.shards",
			m.Rules, m.Assignments.Shard(), strings.Join(named, ", "))}
	}
	if ready := meta.FindStatusCondition(stored.Status.Conditions, "Ready"); ready != nil && ready.Message != m.lastObstacle {
		m.lastObstacle = ready.Message
		m.Log.Warn("the rules are not in force for this shard", "reason", ready.Reason, "message", ready.Message)
	}
	return false, nil
}

func (m *Member) noSuchRules() error {
	return setupError{fmt.Errorf("there is no ShardRules %q: correct --rules, or apply it first (`kubectl get shardrules` lists them)", m.Rules)}
}

// explain gives an error at start-up its remedy.
func (m *Member) explain(err error) error {
	var status apierrors.APIStatus
	switch {
	case errors.As(err, new(setupError)):
		return err
	case apirequest.IsAbsent(err, m.SystemNamespace) && apirequest.StatusOf(err).Details.Kind == "namespaces":
		return fmt.Errorf("the system namespace %q does not exist: run `shardgate install`, or correct --system-namespace", m.SystemNamespace)
	case apirequest.IsAbsent(err, m.Rules):
		return m.noSuchRules()
	case apierrors.IsNotFound(err):
		return errors.New("the CRDs of shardgate.dev (ShardRules, ShardAssignment) are not installed in this cluster: run `shardgate install`")
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: grant the proxy the RBAC that `shardgate inject` writes", err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the API server at %s rejects the proxy's credentials: check --kubeconfig and --context", m.Config.Host)
	case errors.As(err, &status):
		return fmt.Errorf("joining ShardRules %q: %w", m.Rules, err)
	default:
		return fmt.Errorf("cannot reach the API server at %s (%w): check that it runs, and --kubeconfig, --context or KUBECONFIG", m.Config.Host, err)
	}
}
