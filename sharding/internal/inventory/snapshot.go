package inventory

import (
	"cmp"
	"fmt"
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/handover"
	"shardgate.dev/shardgate/sharding/internal/proxies"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Judge says where a unit belongs, and what its assignments are to say next. It stores nothing. The override may be nil.
func (inv *Inventory) Judge(members []units.Member, active ActiveRules, override units.Override) (units.Unit, handover.Step) {
	unit := inv.judge(active, override).Unit(members)
	step := handover.Next(members, &unit, inv.Circumstances(active))
	if step.Awaited != "" {
		unit.Awaited = step.Awaited
	}
	return unit, step
}

func (inv *Inventory) judge(active ActiveRules, override units.Override) *units.Judge {
	return &units.Judge{
		Policy: active.Policy, Frozen: active.Frozen, Adopting: active.Adopting, Override: override,
		Availability:    inv.Availability(),
		NamespaceLabels: inv.Namespaces.Labels,
		Watches:         func(shard string, roots []rules.RootReference) bool { return inv.Proxies.Shard(shard).Watched(roots) },
		Lacks:           func(shard string) string { return inv.Proxies.Shard(shard).Lacks(shard) },
	}
}

// Circumstances returns what the next step of a handover depends on, besides the assignments.
func (inv *Inventory) Circumstances(active ActiveRules) handover.Circumstances {
	state := inv.Proxies.State()
	live := state.Live
	circumstances := handover.Circumstances{
		Now: time.Now(), Released: inv.Drains.Released, Accepts: active.Policy.Accepts,
		Lacks:      func(shard string) string { return live[shard].Lacks(shard) },
		LargeUnits: func(shard string) handover.Support { return live[shard].LargeUnits() },
	}
	if active.Policy.Operator.Handover == rules.HandoverRestart {
		circumstances.LacksForRestart = state.LacksForRestart
	}
	return circumstances
}

// Snapshot returns every unit, for rollouts to decide on. It returns nil while the rules are invalid
// or being deleted, while the configuration drains, and until every unit has been judged.
func (inv *Inventory) Snapshot() *units.Snapshot {
	active, records := inv.Units.judgedRecords()
	if active.Policy == nil || active.Frozen || active.Configuration.Draining {
		return nil
	}
	snapshot := &units.Snapshot{Policy: active.Policy, Units: make([]units.Unit, 0, len(records)), Operators: map[string]units.Operator{}}
	// A watch may fail or recover while the units are read, so its failure is looked for both before and after.
	snapshot.Stale = inv.watchFailure(active.Policy)
	live, operators := inv.Proxies.State().Live, map[string]proxies.Operator{}
	for name, shard := range live {
		operators[name] = shard.Operator(name)
		operator := operators[name].Operator
		if active.Configuration.Limits[name].Destructive != nil {
			operator.BreakerUnknown = shard.BreakerUnknown()
		}
		snapshot.Operators[name] = operator
	}
	for _, e := range records {
		unit := e.record().Unit
		unit.Watched = func(shard string) bool { return live[shard].Watched(e.reconciled) }
		unit.MayWrite = live[unit.Shard].MayWrite(unit.Roots, inv.Assignments.Get)
		unit.Unattended = operators[unit.Shard].Unattended(unit.Shard, unit.Reconciled, inv.Assignments.Get)
		// A record lags while a worker waits for a write, so the roots as they were last received count too.
		unit.Healthy = unit.Healthy && inv.Roots.healthy(unit.Roots)
		if unit.Apart != nil { // Removing a link at its other end does not have this unit judged again.
			if members := inv.Roots.Unit(unit.Lead); len(members) > 0 {
				unit.Apart = members[0].Apart
			}
		}
		snapshot.Units = append(snapshot.Units, unit)
	}
	snapshot.Stale = cmp.Or(snapshot.Stale, inv.watchFailure(active.Policy))
	if !inv.Units.Summary().Applied(active) { // Other rules have come into force while the units were read.
		return nil
	}
	return snapshot
}

// watchFailure returns the failure of a watch that the units' health depends on, or nil.
func (inv *Inventory) watchFailure(policy *rules.Policy) error {
	kinds := inv.Roots.Kinds()
	for _, root := range policy.Operator.Roots {
		if err := kinds[root.GroupKind].Err; err != nil {
			return fmt.Errorf("following root kind %s: %w", root.Kind, err)
		}
	}
	return inv.Failures.First(WatchingLeases, WatchingAssignments, WatchingNamespaces)
}

// Splits returns the split objects that a shard's proxies report, by name. It leaves out those
// whose roots have since become one unit, since a handover is about to bring them together.
func (inv *Inventory) Splits(shard string) map[string]proxylease.Split {
	splits := map[string]proxylease.Split{}
	for _, split := range inv.Proxies.Shard(shard).Splits {
		if !inv.Units.together(split.Roots) {
			object := rules.RootReference{GroupKind: rules.GroupKind{Kind: split.Resource}, Namespace: split.Namespace, Name: split.Name}
			splits[object.String()] = split
		}
	}
	return splits
}
