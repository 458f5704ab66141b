package rollout

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/analysis"
	"shardgate.dev/shardgate/sharding/internal/rollout"
)

const secretTimeout = 30 * time.Second

// analyses runs the attempts at each analysis in the background, so that a slow server never delays a pause or an abort.
// Only the reconciler's worker calls its methods.
type analyses struct {
	secrets   client.Reader
	namespace string
	started   map[attemptKey]*attempt
}

type attemptKey struct {
	rollout types.UID
	turn    rollout.AttemptID
}

type attempt struct {
	rulesName string
	cancel    context.CancelFunc
	verdict   atomic.Pointer[analysis.Verdict]
}

func newAnalyses(secrets client.Reader, namespace string) *analyses {
	return &analyses{secrets: secrets, namespace: namespace, started: map[attemptKey]*attempt{}}
}

// verdicts returns those of a rollout's attempts that have ended.
func (a *analyses) verdicts(r *rules.ShardRollout) map[rollout.AttemptID]analysis.Verdict {
	verdicts := map[rollout.AttemptID]analysis.Verdict{}
	for key, started := range a.started {
		if verdict := started.verdict.Load(); verdict != nil && key.rollout == r.UID {
			verdicts[key.turn] = *verdict
		}
	}
	return verdicts
}

// sync starts the attempts that are due, and cancels the rollout's others.
func (a *analyses) sync(ctx context.Context, r *rules.ShardRollout, next rollout.Next) {
	a.forget(func(key attemptKey, _ *attempt) bool {
		return key.rollout == r.UID && !slices.Contains(next.Due, key.turn)
	})
	for _, turn := range next.Due {
		key := attemptKey{r.UID, turn}
		if a.started[key] != nil {
			continue
		}
		request := analysis.Attempt{Subject: analysis.SubjectOf(r, next.Moved)}
		for _, check := range r.Spec.Analysis {
			if check.Name == turn.Analysis {
				request.Analysis = check
			}
		}
		for _, result := range r.Status.Analysis {
			if result.Name == turn.Analysis {
				request.Execution = result.Execution
			}
		}
		ctx, cancel := context.WithCancel(ctx)
		started := &attempt{rulesName: r.Spec.ShardRules, cancel: cancel}
		a.started[key] = started
		go func() {
			// Being cancelled, as when the controller stops, is no error of the analysis.
			if verdict := a.run(ctx, request); ctx.Err() == nil {
				started.verdict.Store(&verdict)
			}
		}()
	}
}

// forgetDeleted cancels the attempts of a ShardRules' deleted rollouts.
func (a *analyses) forgetDeleted(rulesName string, rollouts []rules.ShardRollout) {
	a.forget(func(key attemptKey, started *attempt) bool {
		return started.rulesName == rulesName && !slices.ContainsFunc(rollouts, func(r rules.ShardRollout) bool { return r.UID == key.rollout })
	})
}

func (a *analyses) forget(unwanted func(attemptKey, *attempt) bool) {
	for key, started := range a.started {
		if unwanted(key, started) {
			started.cancel()
			delete(a.started, key)
		}
	}
}

func (a *analyses) run(ctx context.Context, request analysis.Attempt) analysis.Verdict {
	if name := request.Analysis.SecretName; name != "" {
		var err error
		if request.Credentials, err = a.credentials(ctx, name); err != nil {
			return analysis.Verdict{Outcome: rules.AnalysisError, Message: fmt.Sprintf("Secret %s/%s: %v", a.namespace, name, err), Execution: request.Execution}
		}
	}
	return request.Run(ctx)
}

func (a *analyses) credentials(ctx context.Context, name string) (analysis.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	var secret corev1.Secret
	if err := a.secrets.Get(ctx, client.ObjectKey{Namespace: a.namespace, Name: name}, &secret); err != nil {
		return analysis.Credentials{}, err
	}
	// A token of the cluster's must not be sent to an address that a rollout's author chose.
	if secret.Type == corev1.SecretTypeServiceAccountToken {
		return analysis.Credentials{}, fmt.Errorf("it is of type %s: copy the token into an Opaque Secret if the server should have it", secret.Type)
	}
	return analysis.CredentialsOf(secret.Data)
}
