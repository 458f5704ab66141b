package shardrules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// maxWarningsPerReason keeps the status small, since every proxy watches it.
const maxWarningsPerReason = 10

// warnings returns the value of status.warnings, the most urgent first. Its order is fixed, so that the status comes to rest.
func (s state) warnings(object *rules.ShardRules, active inventory.ActiveRules) []rules.Warning {
	all := slices.Concat(
		s.breakerWarnings(object.Name, active.Configuration), s.limitWarnings(active.Configuration), s.blockedPinWarnings(),
		pendingPinWarnings(&object.Spec, active.Policy), s.unknownPins, s.failoverWarnings(), s.busyWarnings(), s.gapWarnings(), s.overrideWarnings(),
		s.largeUnitWarnings(),
	)
	var kept []rules.Warning
	counts := map[rules.WarningReason]int{}
	for _, warning := range all {
		if counts[warning.Reason]++; counts[warning.Reason] <= maxWarningsPerReason {
			warning.Message = truncate(warning.Message, maxMessage)
			kept = append(kept, warning)
		}
	}
	return kept
}

func (s state) blockedPinWarnings() (found []rules.Warning) {
	for _, unit := range s.blockedPins {
		found = append(found, rules.Warning{Reason: rules.WarningPinBlocked, Shard: unit.Pins[0].Shard, Subject: unit.Lead.String(), Message: unit.PinBlocked})
	}
	return found
}

// findUnknownPins reports the pins that name no root. It says nothing of a kind whose objects have not been read.
func findUnknownPins(inv *inventory.Inventory, policy *rules.Policy, kinds map[rules.GroupKind]inventory.KindStatus) (found []rules.Warning) {
	for _, pin := range policy.Spec.Pins {
		warning := rules.Warning{Reason: rules.WarningPinUnknownUnit, Shard: pin.Shard, Subject: pin.Root().String()}
		switch root, err := policy.PinnedRoot(pin); {
		case err != nil:
			warning.Message = fmt.Sprintf("the pin on %s has no effect: %v", pin.Root(), err)
		case kinds[root.GroupKind].Err == nil && !inv.Roots.Has(root):
			warning.Message = fmt.Sprintf("the pin on %s names no root that exists: correct its name and namespace, or remove it with `shardgate unpin`", root)
		default:
			continue
		}
		found = append(found, warning)
	}
	return found
}

func (s state) overrideWarnings() (found []rules.Warning) {
	byName := func(a, b inventory.Overridden) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.To, b.To))
	}
	for _, key := range slices.SortedFunc(maps.Keys(s.units.Overridden), byName) {
		found = append(found, rules.Warning{Reason: rules.WarningRuleOverridden, Shard: key.To, Subject: key.Rule, Message: fmt.Sprintf(
			"a rollout overrides rule %s, and takes %s to %s. To keep a unit where the rule puts it, pin it with `shardgate move`",
			key.Rule, plural(int(s.units.Overridden[key]), "unit", "units"), key.To)})
	}
	return found
}

func (s state) largeUnitWarnings() (found []rules.Warning) {
	for _, unit := range s.largeUnits {
		found = append(found, rules.Warning{Reason: rules.WarningLargeUnit, Subject: unit.Lead.String(), Message: unit.Message})
	}
	return found
}

func (s state) busyWarnings() []rules.Warning {
	unit := s.units.BusyUnknown.Example
	if unit == nil {
		return nil
	}
	return []rules.Warning{{Reason: rules.WarningBusyUnknown, Subject: unit.Lead.String(), Message: fmt.Sprintf(
		"only a pin can move %s. %s: %v. Correct the expression, and guard optional fields with has()", describeUnits(s.units.BusyUnknown), unit.Busy, unit.BusyError)}}
}

func (s state) failoverWarnings() (found []rules.Warning) {
	for _, shard := range slices.Sorted(maps.Keys(s.units.FailedOver)) {
		remedy := "start its operator, or take it out of the spread"
		if len(s.proxies.Live[shard].Runs(shard)) > 0 {
			remedy = "its operator is back, and they return a few at a time once it is steady"
		}
		found = append(found, rules.Warning{Reason: rules.WarningFailedOver, Shard: shard, Message: fmt.Sprintf(
			"other shards have %s of %s, which had no operator: %s", plural(int(s.units.FailedOver[shard]), "unit", "units"), shard, remedy)})
	}
	return found
}

func (s state) breakerWarnings(rulesName string, configuration *rules.Configuration) (found []rules.Warning) {
	for _, shard := range configuration.Shards {
		if trip := s.trips[shard]; trip != nil {
			found = append(found, rules.Warning{Reason: rules.WarningBreakerTripped, Shard: shard, Message: fmt.Sprintf(
				"the destructive writes of shard %s are refused: %s. Mend or stop its operator, and then run `shardgate breaker reset %s --shard %[1]s`", shard, trip, rulesName)})
		}
	}
	return found
}

func (s state) limitWarnings(configuration *rules.Configuration) (found []rules.Warning) {
	for _, shard := range slices.Sorted(maps.Keys(configuration.Limits)) {
		for _, proxy := range s.liveProxies(shard) {
			pod := cmp.Or(ptr.Deref(proxy.Lease.Spec.HolderIdentity, ""), proxy.Lease.Name)
			switch report := proxy.Report; {
			// A proxy that has not read the assignments yet may not have said what it implements, and lets no write through.
			case report.Reached > 0 && !report.Implements(proxylease.FeatureLimits):
				found = append(found, rules.Warning{Reason: rules.WarningLimitsNotEnforced, Shard: shard, Subject: pod, Message: fmt.Sprintf(
					"the proxy %s is too old to enforce the limits of shard %s: upgrade it", pod, shard)})
			case report.Breaker != nil && report.Breaker.Error != "":
				found = append(found, rules.Warning{Reason: rules.WarningBreakerFailing, Shard: shard, Subject: pod, Message: fmt.Sprintf(
					"the proxy %s refuses the destructive writes of shard %s until it can count them: %s", pod, shard, report.Breaker.Error)})
			}
		}
	}
	return found
}

func (s state) gapWarnings() (found []rules.Warning) {
	reports := map[string][]proxylease.Report{}
	for shard := range s.proxies.Live {
		for _, proxy := range s.liveProxies(shard) {
			reports[shard] = append(reports[shard], proxy.Report)
		}
	}
	for _, gap := range proxylease.Gaps(reports) {
		warning := rules.Warning{Reason: rules.WarningContestedObject, Subject: gap.Object.String(), Message: gap.Message}
		if gap.Kind == proxylease.GapHiddenRead {
			warning.Reason, warning.Shard = rules.WarningHiddenRead, gap.Shards[0]
		}
		found = append(found, warning)
	}
	return found
}

// liveProxies returns those of a shard in the order of their Leases' names.
func (s state) liveProxies(shard string) []*proxies.Proxy {
	return slices.SortedFunc(slices.Values(s.proxies.Live[shard].Proxies), func(a, b *proxies.Proxy) int { return cmp.Compare(a.Lease.Name, b.Lease.Name) })
}
