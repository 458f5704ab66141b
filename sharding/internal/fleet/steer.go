package fleet

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/roster"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Writes of the status that only change its counts are spaced out, and more so when the API server is slow to answer.
const (
	minStatusGap, maxStatusGap = 100 * time.Millisecond, 500 * time.Millisecond
	gapPerPassTime             = 5
)

// specs is the ShardRules' spec and its last good one, compiled. Either policy may be nil.
type specs struct {
	generation int64
	current    *rules.Policy
	invalid    error
	lastGood   *rules.Policy
}

// course is what one pass of steer has decided.
type course struct {
	force
	// invalid keeps the spec from coming into force. incomplete does not.
	invalid, incomplete error
	status              rules.ShardRulesStatus
}

func (f *fleet) steer(ctx context.Context) {
	var compiled specs
	for ctx.Err() == nil {
		began := time.Now()
		f.steerOnce(ctx, &compiled)
		select {
		case <-ctx.Done():
		case <-f.steerNow:
		case <-time.After(min(max(gapPerPassTime*time.Since(began), minStatusGap), maxStatusGap)):
			select {
			case <-ctx.Done():
			case <-f.steerNow:
			case <-f.steerSoon:
			}
		}
	}
}

func (f *fleet) latest() *rules.ShardRules {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.object
}

// steerOnce puts a spec in force only after the status has recorded it, so that a restart goes on from there.
func (f *fleet) steerOnce(ctx context.Context, compiled *specs) {
	if removed := f.keepFinalizer(ctx); removed {
		return
	}
	object := f.latest()
	if compiled.generation != object.Generation {
		compiled.generation = object.Generation
		compiled.current, compiled.invalid = object.Spec.Compile()
	}
	if spec := object.Status.LastGoodSpec; compiled.lastGood == nil && spec != nil {
		compiled.lastGood, _ = spec.Compile() // If it no longer compiles, nothing is judged.
	}

	f.mu.Lock()
	f.followKinds(ctx, compiled.current, compiled.lastGood)
	c := f.chooseCourse(object, compiled)
	f.mu.Unlock()
	if c == nil {
		return
	}
	unaffected := f.screen(c.force)
	if !f.writeStatus(ctx, object, c.status) || c.policy == nil {
		return
	}
	compiled.lastGood = c.policy
	f.mu.Lock()
	defer f.mu.Unlock()
	f.enforce(c.force, unaffected)
}

// chooseCourse returns nil while a feed that it depends on has neither answered nor failed.
func (f *fleet) chooseCourse(object *rules.ShardRules, compiled *specs) *course {
	for feed := range f.unloaded {
		if f.faults[feed] == nil {
			return nil
		}
	}
	for _, k := range f.kinds {
		if !k.answered {
			return nil
		}
	}
	c := &course{invalid: compiled.invalid, status: *object.Status.DeepCopy()}
	if c.invalid == nil {
		c.invalid, c.incomplete = f.admit(compiled.current, object.Status.Configuration)
	}
	c.policy, c.generation = compiled.current, object.Generation
	if c.frozen = c.invalid != nil || object.DeletionTimestamp != nil; c.frozen {
		c.policy = compiled.lastGood
	}
	if len(f.unloaded) > 0 {
		c.policy = nil
	}
	if c.policy != nil {
		wanted := c.policy.Configuration()
		c.status.Adoption = units.Adopt(wanted, c.status.Adoption, f.live[wanted.KeepLeases].Acquired, f.ledger.occupied())
		c.adopting = units.Adopting(wanted, c.status.Adoption)
		c.published = f.nextConfiguration(c.status.Configuration, wanted, f.applied(c.force))
		c.status.Configuration, c.status.LastGoodSpec = c.published, c.policy.Spec
	}
	f.describe(object, c)
	return c
}

// admit checks a spec against the cluster. A kind that cannot be read would stay hidden from every shard.
func (f *fleet) admit(policy *rules.Policy, lastGood *rules.Configuration) (invalid, incomplete error) {
	for _, root := range policy.Operator.Roots {
		isNew := lastGood == nil || !slices.ContainsFunc(lastGood.Links.Roots, func(known rules.RootLinks) bool { return known.GroupKind == root.GroupKind })
		if err := f.kinds[root.GroupKind].err; err != nil {
			incomplete = fmt.Errorf("cannot follow root kind %s: %w", root.Kind, err)
			if isNew {
				return incomplete, nil
			}
		}
	}
	if err := f.admitLeases(policy.Configuration().Leases, lastGood); err != nil {
		return err, nil
	}
	fatal, err := units.CheckKinds(policy, lastGood, func(kind rules.GroupKind) bool {
		return f.kinds[kind].resource != nil || f.kinds[kind].err != nil
	})
	if fatal {
		return err, nil
	} else if err != nil {
		return nil, err
	}
	return nil, incomplete
}

// admitLeases refuses a new leader lock that is not a Lease while an older proxy runs. That proxy would not
// rename the lock, so its replica and another replica of the same shard would both lead.
func (f *fleet) admitLeases(entries []string, lastGood *rules.Configuration) error {
	for _, entry := range entries {
		if !strings.Contains(entry, "/") || lastGood != nil && slices.Contains(lastGood.Leases, entry) {
			continue
		}
		for _, shard := range slices.Sorted(maps.Keys(f.live)) {
			if slices.ContainsFunc(f.live[shard].Proxies, (*roster.Proxy).IsOlder) {
				return fmt.Errorf("spec.leases: %s needs newer proxies: upgrade those of shard %s first", entry, shard)
			}
		}
	}
	return nil
}

// applied says whether every unit has been judged by this force.
func (f *fleet) applied(next force) bool { return f.force.judgesLike(next) && !f.judging() }

func (a force) judgesLike(b force) bool {
	return a.policy == b.policy && a.frozen == b.frozen && a.adopting == b.adopting
}

// nextConfiguration takes one step from the stored configuration toward the wanted one. New links follow only
// when every proxy has drained under the old, and every root of a new kind has had its chance of an assignment.
// So does a new default shard, which takes over the right to write singletons and orphans.
// A first configuration drains too: proxies may still be following an earlier ShardRules of this name.
func (f *fleet) nextConfiguration(stored, wanted *rules.Configuration, applied bool) *rules.Configuration {
	next := wanted.DeepCopy()
	shards := sets.New(wanted.Shards...).Insert(f.ledger.occupied()...)
	switch {
	case stored == nil:
		next.Draining = true
	case stored.Draining && stored.Revision == f.acknowledged && applied:
	case stored.Draining || stored.DefaultShard != wanted.DefaultShard || !equality.Semantic.DeepEqual(stored.Links, wanted.Links):
		next = stored.DeepCopy()
		next.Draining = true
		fallthrough
	case !applied:
		// A write that was decided by the earlier spec may still be under way.
		shards.Insert(stored.Shards...)
	}
	next.Shards = sets.List(shards)
	if stored != nil {
		if next.Revision = stored.Revision; equality.Semantic.DeepEqual(next, stored) {
			return stored
		}
	}
	next.Revision = strings.ToLower(rand.Text()[:16])
	return next
}

func (f *fleet) writeStatus(ctx context.Context, object *rules.ShardRules, status rules.ShardRulesStatus) (stored bool) {
	if equality.Semantic.DeepEqual(object.Status, status) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	next := object.DeepCopy()
	status.DeepCopyInto(&next.Status)
	err := f.cluster.Status().Update(ctx, next)
	switch {
	case err == nil:
		f.observe(next)
		f.logReadiness(object.Status, status)
	case overtaken(err):
		f.readAgain(ctx, object)
	case ctx.Err() == nil:
		f.log.Error("cannot write the status", "error", cluster.Remedy(err))
		pause.For(ctx, time.Second)
	}
	return err == nil
}

// readAgain takes the stored ShardRules, after a write has shown that it is no longer the known one.
func (f *fleet) readAgain(ctx context.Context, known *rules.ShardRules) {
	fresh := &rules.ShardRules{}
	switch {
	case f.cluster.Get(ctx, client.ObjectKeyFromObject(known), fresh) != nil:
	case resourceversion.Parse(fresh.ResourceVersion) < resourceversion.Parse(known.ResourceVersion):
		f.restored("ShardRules " + f.name)
	default:
		f.observe(fresh)
	}
}

func (f *fleet) enforce(next force, unaffected sets.Set[*record]) {
	before := f.force
	f.force = next
	if before.policy != next.policy {
		f.handovers.expect(next.published.Shards)
		if before.policy == nil || !equality.Semantic.DeepEqual(before.policy.Operator, next.policy.Operator) ||
			!equality.Semantic.DeepEqual(before.policy.Spec.Versioning, next.policy.Spec.Versioning) {
			f.reread()
		}
	}
	wasOpen := f.open
	f.open = f.open || f.complete()
	if f.open && (!wasOpen || !before.judgesLike(next) || before.published.Draining && !next.published.Draining) {
		if len(unaffected) > 0 {
			f.touchAffected(unaffected)
		} else {
			f.touchAll()
		}
		f.steerSoon.send()
		if !f.judging() {
			f.steerNow.send()
		}
	}
	if next.published.Draining {
		f.pollNow.send()
	}
}
