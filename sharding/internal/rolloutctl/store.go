package rolloutctl

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/rollout"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// store holds the latest known version of every ShardRollout. The judge of units and the reconciler
// both read it, so they agree on which rollouts are in force.
type store struct {
	live client.Reader
	log  *slog.Logger

	mu      sync.RWMutex // guards the fields below, whose values are replaced and never changed
	byName  map[string]*rules.ShardRollout
	byRules map[string]family
	// changed is told the name of each ShardRules whose family has changed.
	changed func(rulesName string)
}

// family is the rollouts of one ShardRules, the oldest first.
type family struct {
	rollouts []rules.ShardRollout
	chain    rollout.Chain
}

func newStore(live client.Reader, log *slog.Logger) *store {
	return &store{live: live, log: log, byName: map[string]*rules.ShardRollout{}, byRules: map[string]family{}, changed: func(string) {}}
}

func (s *store) family(rulesName string) family {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byRules[rulesName]
}

// Override places units by the rollouts in force.
func (s *store) Override(rulesName string) units.Override { return s.family(rulesName).chain.Override }

// WaitForSync waits until the store has all that the API server has. A new leader that judged
// units without a rollout would send them all back.
func (s *store) WaitForSync(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, busyPoll, true, func(ctx context.Context) (bool, error) {
		var list rules.ShardRolloutList
		if err := s.live.List(ctx, &list); err != nil {
			s.log.Warn("cannot list ShardRollouts, so no unit is judged yet", "error", err)
			return false, nil
		}
		s.mu.RLock()
		defer s.mu.RUnlock()
		return len(list.Items) == len(s.byName) && !slices.ContainsFunc(list.Items, func(r rules.ShardRollout) bool { return s.isNews(&r) }), nil
	})
}

func (s *store) isNews(r *rules.ShardRollout) bool {
	known := s.byName[r.Name]
	if known == nil {
		return true
	}
	order, err := resourceversion.CompareResourceVersion(r.ResourceVersion, known.ResourceVersion)
	return err != nil || order > 0
}

// notify reports every family to changed now, and each again when it changes.
func (s *store) notify(changed func(rulesName string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = changed
	for rulesName := range s.byRules {
		changed(rulesName)
	}
}

// wake reports a family as if it had changed.
func (s *store) wake(rulesName string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.changed(rulesName)
}

func (s *store) handler() toolscache.ResourceEventHandler {
	observe := func(object any) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r, ok := object.(*rules.ShardRollout); ok && s.isNews(r) {
			s.set(r.Name, r)
		}
	}
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc:    observe,
		UpdateFunc: func(_, object any) { observe(object) },
		DeleteFunc: func(object any) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil {
				s.set(name.Name, nil)
			}
		},
	}
}

// wrote takes in the answer to a write ahead of the watch, unless the watch has seen the rollout go.
func (s *store) wrote(r *rules.ShardRollout) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[r.Name] != nil && s.isNews(r) {
		s.set(r.Name, r.DeepCopy())
	}
}

func (s *store) set(name string, r *rules.ShardRollout) {
	before := s.byName[name]
	delete(s.byName, name)
	if r != nil {
		s.byName[name] = r
		s.arrange(r.Spec.ShardRules)
	}
	if before != nil && (r == nil || before.Spec.ShardRules != r.Spec.ShardRules) {
		s.arrange(before.Spec.ShardRules)
	}
}

func (s *store) arrange(rulesName string) {
	var rollouts []rules.ShardRollout
	for _, r := range s.byName {
		if r.Spec.ShardRules == rulesName {
			rollouts = append(rollouts, *r)
		}
	}
	slices.SortFunc(rollouts, func(a, b rules.ShardRollout) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	delete(s.byRules, rulesName)
	if len(rollouts) > 0 {
		s.byRules[rulesName] = family{rollouts: rollouts, chain: rollout.NewChain(rollouts)}
	}
	s.changed(rulesName)
}
