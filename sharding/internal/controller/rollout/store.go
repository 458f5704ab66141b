package rollout

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/rollout"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// store holds the latest known version of every ShardRollout. This reconciler and that of assignments
// both read it, so they agree on which rollouts are in force.
type store struct {
	live client.Reader
	log  *slog.Logger

	mu      sync.RWMutex // guards the fields below, whose values are replaced and never changed
	byName  map[string]*rules.ShardRollout
	byRules map[string]rolloutSet
	// changed is told the name of each ShardRules whose rollouts have changed.
	changed func(rulesName string)
}

// rolloutSet is the rollouts of one ShardRules, the oldest first.
type rolloutSet struct {
	rollouts []rules.ShardRollout
	// chain compiles the expressions of their steps at its first call, which is not made under the store's lock. So does matchers.
	chain    func() rollout.Chain
	matchers func() []*rules.Matcher
}

func newRolloutSet(rollouts []rules.ShardRollout) rolloutSet {
	return rolloutSet{
		rollouts: rollouts,
		chain:    sync.OnceValue(func() rollout.Chain { return rollout.NewChain(rollouts) }),
		matchers: sync.OnceValue(func() []*rules.Matcher { return rollout.Matchers(rollouts) }),
	}
}

func newStore(live client.Reader, log *slog.Logger) *store {
	return &store{live: live, log: log, byName: map[string]*rules.ShardRollout{}, byRules: map[string]rolloutSet{}, changed: func(string) {}}
}

func (s *store) of(rulesName string) rolloutSet {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if set, ok := s.byRules[rulesName]; ok {
		return set
	}
	return newRolloutSet(nil)
}

// Override places units by the rollouts in force.
func (s *store) Override(rulesName string) units.Override { return s.of(rulesName).chain().Override }

// Matchers returns the matches of the rollouts that may yet move a unit.
func (s *store) Matchers(rulesName string) []*rules.Matcher { return s.of(rulesName).matchers() }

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
		return len(list.Items) == len(s.byName) && !slices.ContainsFunc(list.Items, func(r rules.ShardRollout) bool { return s.isNewer(&r) }), nil
	})
}

func (s *store) isNewer(r *rules.ShardRollout) bool {
	known := s.byName[r.Name]
	return known == nil || resourceversion.Parse(r.ResourceVersion) > resourceversion.Parse(known.ResourceVersion)
}

// notify calls changed now for each ShardRules that has rollouts, and again whenever they change.
func (s *store) notify(changed func(rulesName string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = changed
	for rulesName := range s.byRules {
		changed(rulesName)
	}
}

// wake reports the rollouts of a ShardRules as if they had changed.
func (s *store) wake(rulesName string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.changed(rulesName)
}

func (s *store) handler() toolscache.ResourceEventHandler {
	observe := func(object any) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r, ok := object.(*rules.ShardRollout); ok && s.isNewer(r) {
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
	if s.byName[r.Name] != nil && s.isNewer(r) {
		s.set(r.Name, r.DeepCopy())
	}
}

func (s *store) set(name string, r *rules.ShardRollout) {
	before := s.byName[name]
	delete(s.byName, name)
	if r != nil {
		s.byName[name] = r
		s.index(r.Spec.ShardRules)
	}
	if before != nil && (r == nil || before.Spec.ShardRules != r.Spec.ShardRules) {
		s.index(before.Spec.ShardRules)
	}
}

func (s *store) index(rulesName string) {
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
		s.byRules[rulesName] = newRolloutSet(rollouts)
	}
	s.changed(rulesName)
}
