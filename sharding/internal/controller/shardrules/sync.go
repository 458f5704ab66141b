package shardrules

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/controller"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/inventory/watcher"
)

const (
	// Writes of the status that only change its counts are spaced out, and more so when the API server is slow to answer.
	minStatusGap, maxStatusGap = 100 * time.Millisecond, 500 * time.Millisecond
	gapPerSyncTime             = 5
	// resyncEvery serves what depends on time alone: the heartbeat, and the wait before a deletion.
	resyncEvery = time.Second
	retryAfter  = time.Second
)

// syncer reconciles one ShardRules. Only the worker that has its request calls its methods.
type syncer struct {
	cluster         *cluster.Cluster
	systemNamespace string
	inventory       *inventory.Inventory
	watcher         *watcher.Watcher
	gauges          *gauges
	log             *slog.Logger
	events          events.EventRecorder
	throttle        controller.Throttle
	countMoves      countMoves
	// rolloutMatchers returns the matches of the rollouts that may yet move a unit.
	rolloutMatchers func() []*rules.Matcher
	// restored stops the controller, because its copy of something is newer than what is stored.
	restored func(what string)

	// object is the newest known version, from the cache or from the answer to a request.
	object *rules.ShardRules
	specs  compiledSpecs
	// breakers has an entry for each shard that has a breaker.
	breakers   map[string]knownBreaker
	largeUnits []inventory.LargeUnit
	splitRoots map[rules.RootReference]splitRoot
	// cleaningUp is true once the ShardRules is being deleted and no proxy is left.
	cleaningUp bool
}

func (s *syncer) sync(ctx context.Context, cached *rules.ShardRules) (reconcile.Result, error) {
	s.observe(cached)
	if wait := s.throttle.Remaining(); wait > 0 {
		return reconcile.Result{RequeueAfter: wait}, nil
	}
	defer func() { s.gauges.status.Store(&s.object.Status) }()
	began := time.Now()
	if removed := s.syncFinalizer(ctx); removed {
		return reconcile.Result{RequeueAfter: resyncEvery}, nil
	}
	if err := s.syncRules(ctx); err != nil {
		s.throttle.Pause(retryAfter)
		return reconcile.Result{}, err
	}
	s.throttle.Pause(min(max(gapPerSyncTime*time.Since(began), minStatusGap), maxStatusGap))
	return reconcile.Result{RequeueAfter: resyncEvery}, nil
}

// observe takes in a version of the ShardRules, unless a later one is known.
func (s *syncer) observe(object *rules.ShardRules) {
	if object.UID != s.object.UID || resourceversion.Parse(object.ResourceVersion) <= resourceversion.Parse(s.object.ResourceVersion) {
		return
	}
	if object.Generation != s.object.Generation {
		s.throttle.Now()
	}
	s.object = object
	s.throttle.Soon()
}

// syncRules puts a spec in force only after the status has recorded it, so that a restart goes on from there.
func (s *syncer) syncRules(ctx context.Context) error {
	s.specs.update(s.object)
	s.watcher.WatchRoots(ctx, []*rules.Policy{s.specs.current, s.specs.lastGood}, s.rolloutMatchers())
	state, answered := readState(s.inventory)
	if !answered {
		return nil
	}
	state.trips, state.splits = s.readTrips(ctx, state.proxies.Live), s.describeSplits(ctx, state)
	if state.units.Judged {
		s.largeUnits = s.inventory.LargeUnits(s.largeUnits)
	}
	state.largeUnits = s.largeUnits
	reviewed, err := s.review(state)
	if err != nil {
		return err
	}
	specs := s.specs
	specs.review = reviewed
	d := decide(s.object, specs, state)
	unaffected := s.inventory.Unaffected(d.rules)
	if stored, err := s.writeStatus(ctx, d.status); !stored || d.rules.Policy == nil {
		return err
	}
	s.specs.lastGood, s.specs.review = d.rules.Policy, reviewed
	s.inventory.Activate(d.rules, unaffected)
	if reviewed != nil {
		s.announceMoves(reviewed.moves)
		reviewed.moves = inventory.Moves{}
	}
	return nil
}

// review returns the review of the current generation, or nil for as long as that could not come into force anyway.
func (s *syncer) review(now state) (*review, error) {
	last := s.specs.review
	if last != nil && !last.unread {
		return last, nil
	}
	if invalid, _ := now.check(s.specs, s.object.Status.Configuration); invalid != nil || !now.listed || s.object.DeletionTimestamp != nil {
		return nil, nil //nolint:nilerr // The status reports an invalid spec.
	}
	switch {
	case s.inventory.Roots.ReadFor(s.specs.current):
		return reviewEdit(s.object, s.specs, s.countMoves)
	case last != nil:
		return last, nil
	}
	waiting, err := onlyPins(s.specs, s.object.Status.PendingEdit, s.countMoves)
	if err == nil {
		waiting.unread = true
	}
	return waiting, err
}

func (s *syncer) writeStatus(ctx context.Context, status rules.ShardRulesStatus) (stored bool, err error) {
	before := s.object
	if equality.Semantic.DeepEqual(before.Status, status) {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	next := before.DeepCopy()
	status.DeepCopyInto(&next.Status)
	if err := s.cluster.Status().Update(ctx, next); controller.IsStale(err) {
		s.readAgain(ctx)
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("cannot write the status: %w", cluster.Remedy(err))
	}
	s.observe(next)
	s.announce(&before.Status)
	was, is := meta.FindStatusCondition(before.Status.Conditions, rules.ConditionReady), meta.FindStatusCondition(status.Conditions, rules.ConditionReady)
	if is != nil && (was == nil || was.Reason != is.Reason || was.ObservedGeneration != is.ObservedGeneration) {
		s.log.Info("status", "generation", is.ObservedGeneration, "ready", is.Status, "reason", is.Reason, "message", is.Message)
	}
	return true, nil
}

// readAgain fetches the ShardRules after a write has shown that the stored version is not the known one.
func (s *syncer) readAgain(ctx context.Context) {
	live := &rules.ShardRules{}
	switch {
	case s.cluster.Get(ctx, client.ObjectKeyFromObject(s.object), live) != nil:
	case resourceversion.Parse(live.ResourceVersion) < resourceversion.Parse(s.object.ResourceVersion):
		s.restored("ShardRules " + s.object.Name)
	default:
		s.observe(live)
	}
}
