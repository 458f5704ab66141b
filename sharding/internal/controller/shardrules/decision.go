package shardrules

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/adoption"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// compiledSpecs is the spec of a ShardRules and its last good one. Either policy may be nil.
type compiledSpecs struct {
	generation        int64
	current, lastGood *rules.Policy
	// invalid says why the spec does not compile.
	invalid error
	// review is nil until the moves of this generation have been counted.
	review *review
}

func (c *compiledSpecs) update(object *rules.ShardRules) {
	if c.generation != object.Generation {
		c.generation, c.review = object.Generation, nil
		c.current, c.invalid = object.Spec.Compile()
	}
	if spec := object.Status.LastGoodSpec; c.lastGood == nil && spec != nil {
		c.lastGood, _ = spec.Compile() // If it no longer compiles, nothing is judged.
	}
}

// state is a copy of all that decide needs of an inventory.
type state struct {
	// listed says that the namespaces, the assignments and the Leases are known.
	listed bool
	// failure is that of an activity which keeps failing.
	failure error
	kinds   map[rules.GroupKind]inventory.KindStatus
	units   inventory.Summary
	// occupied has the shards that have an assignment, each with the resourceVersion that its proxies must have reached.
	occupied map[string]uint64
	proxies  inventory.ProxyState
	splits   []string
	// blockedPins has the units whose pins have no effect, and unknownPins a warning for each pin that names no root.
	blockedPins []*inventory.Record
	unknownPins []rules.Warning
	largeUnits  []inventory.LargeUnit
	// trips is nil for each shard whose breaker has not tripped.
	trips map[string]*breaker.Trip
}

// readState returns false while some watch has neither answered nor failed.
func readState(inv *inventory.Inventory) (s state, answered bool) {
	s.listed, answered = inv.Failures.Progress()
	s.failure, s.kinds = inv.Failures.First(), inv.Roots.Kinds()
	for _, kind := range s.kinds {
		answered = answered && kind.Answered
	}
	// The order matters. A unit counts as judged only after its writes are among the assignments,
	// and the proxies must be compared with those writes.
	s.units = inv.Units.Summary()
	s.occupied = inv.Assignments.Shards()
	s.proxies = inv.Proxies.State()
	if s.units.Loaded {
		s.blockedPins, s.unknownPins = inv.Units.BlockedPins(), findUnknownPins(inv, s.units.Rules.Policy, s.kinds)
	}
	return s, answered
}

// decision is the status to write, and the rules to put in force once it is written.
type decision struct {
	rules  inventory.ActiveRules
	status rules.ShardRulesStatus
	// invalid keeps the spec from coming into force. incomplete is reported, but does not.
	invalid, incomplete error
	// unread says that the spec waits for the roots to be read again.
	unread bool
}

// decide makes no request and changes none of its arguments.
func decide(object *rules.ShardRules, specs compiledSpecs, s state) *decision {
	d := &decision{status: *object.Status.DeepCopy()}
	d.invalid, d.incomplete = s.check(specs, object.Status.Configuration)
	d.rules = inventory.ActiveRules{Policy: specs.current, Frozen: d.invalid != nil || object.DeletionTimestamp != nil}
	switch {
	case d.rules.Frozen:
		d.rules.Policy = specs.lastGood
		if specs.review == nil && s.listed {
			d.status.PendingEdit = nil
		}
	case specs.review != nil:
		d.rules.Policy, d.status.PendingEdit, d.unread = specs.review.policy, specs.review.pending, specs.review.unread
	}
	if !s.listed {
		d.rules.Policy = nil
	}
	if d.rules.Policy != nil {
		wanted := d.rules.Policy.Configuration()
		d.status.Adoption = adoption.Next(wanted, d.status.Adoption, s.proxies.Live, maps.Keys(s.occupied))
		d.rules.Adopting = adoption.OnlyShard(wanted, d.status.Adoption)
		d.rules.Configuration = s.nextConfiguration(d.status.Configuration, wanted, s.units.Applied(d.rules))
		d.status.Configuration, d.status.LastGoodSpec = d.rules.Configuration, d.rules.Policy.Spec
	}
	d.completeStatus(object, s)
	return d
}

// check says what is wrong with the current spec, as the fields of a decision do.
func (s state) check(specs compiledSpecs, lastGood *rules.Configuration) (invalid, incomplete error) {
	if specs.invalid != nil {
		return specs.invalid, nil
	}
	return s.admit(specs.current, lastGood)
}

// admit checks a spec against the cluster. A new root kind that cannot be read would stay hidden from every shard.
func (s state) admit(policy *rules.Policy, lastGood *rules.Configuration) (invalid, incomplete error) {
	for _, root := range policy.Operator.Roots {
		isNew := lastGood == nil || !slices.ContainsFunc(lastGood.Links.Roots, func(known rules.RootLinks) bool { return known.GroupKind == root.GroupKind })
		if err := s.kinds[root.GroupKind].Err; err != nil {
			incomplete = fmt.Errorf("cannot follow root kind %s: %w", root.Kind, err)
			if isNew {
				return incomplete, nil
			}
		}
	}
	if err := s.admitLeases(policy.Configuration().Leases, lastGood); err != nil {
		return err, nil
	}
	fatal, err := units.CheckKinds(policy, lastGood, func(kind rules.GroupKind) bool {
		return s.kinds[kind].Resource != nil || s.kinds[kind].Err != nil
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
func (s state) admitLeases(entries []string, lastGood *rules.Configuration) error {
	for _, entry := range entries {
		if !strings.Contains(entry, "/") || lastGood != nil && slices.Contains(lastGood.Leases, entry) {
			continue
		}
		for _, shard := range slices.Sorted(maps.Keys(s.proxies.Live)) {
			if slices.ContainsFunc(s.proxies.Live[shard].Proxies, (*proxies.Proxy).IsOlder) {
				return fmt.Errorf("spec.leases: %s needs newer proxies: upgrade those of shard %s first", entry, shard)
			}
		}
	}
	return nil
}

// nextConfiguration takes one step from the stored configuration towards the wanted one. New links follow only
// when every proxy has drained under the old, and every root of a new kind has had its chance of an assignment.
// So does a new default shard, which takes over the right to write singletons and orphans.
// A first configuration drains too, because proxies may still be following an earlier ShardRules of this name.
func (s state) nextConfiguration(stored, wanted *rules.Configuration, applied bool) *rules.Configuration {
	next := wanted.DeepCopy()
	shards := sets.KeySet(s.occupied).Insert(wanted.Shards...)
	switch {
	case stored == nil:
		next.Draining = true
	case stored.Draining && stored.Revision == s.proxies.Acknowledged && applied:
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
