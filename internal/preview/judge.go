package preview

import (
	"cmp"
	"slices"

	"shardgate.dev/shardgate/internal/preview/result"
)

// judge fills in the units, the shared changes and the refusals. running may be nil.
func judge(found *result.Result, fleet *fleet, next, running *outcome) {
	var baseline map[*unit][]change
	if running != nil {
		baseline = running.changes
	}
	for _, unit := range fleet.units {
		judged := result.Unit{Object: objectOf(unit.roots[0]), Verdict: result.Unchanged, Reason: next.incomplete[unit]}
		for _, root := range unit.roots[1:] {
			judged.OtherRoots = append(judged.OtherRoots, objectOf(root))
		}
		judged.Changes, judged.Baseline = subtract(next.changes[unit], baseline[unit])
		for _, change := range judged.Changes {
			judged.Verdict = result.Worst(judged.Verdict, change.Verdict)
		}
		// An operator that restarts Pods has reason to stop, since it waits for them.
		if judged.Reason == "" && next.stoppedHalfway(unit) && judged.Verdict.Compare(result.Changes) <= 0 {
			judged.Reason = "the operator began to reconcile it, and did not get as far as writing observedGeneration"
			if running != nil && running.stoppedHalfway(unit) {
				judged.Reason = "both versions stop before the end of its reconcile, perhaps because they cannot reach its database"
			}
		}
		judged.Caveats = caveats(unit, judged.Verdict, next, baseline[unit])
		if judged.Reason != "" {
			judged.Verdict = result.Worst(judged.Verdict, result.Inconclusive)
		}
		found.Units = append(found.Units, judged)
	}
	found.Shared, _ = subtract(next.changes[nil], baseline[nil])

	for refusal, count := range next.refusals {
		refusal.Count = count
		found.Refusals = append(found.Refusals, refusal)
	}
	slices.SortFunc(found.Refusals, func(a, b result.Refusal) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name),
			cmp.Compare(a.Verb, b.Verb), cmp.Compare(a.Reason, b.Reason))
	})
}

// caveats says what a unit's verdict leaves out, or may overstate.
func caveats(u *unit, verdict result.Verdict, next *outcome, running []change) (caveats []string) {
	if slices.ContainsFunc(running, change.isHarmful) && slices.ContainsFunc(next.changes[u], change.isHarmful) {
		caveats = append(caveats, "the running version would do harm too")
	}
	if next.deferred.Has(u) {
		caveats = append(caveats, "a restart is put off (RequiresUpdate)")
	}
	if next.unhealthy.Has(u) && verdict.Compare(result.Changes) <= 0 {
		caveats = append(caveats, "reported as not healthy, so steps may be missing")
	}
	return caveats
}

func objectOf(r *root) result.Object {
	return result.Object{Group: r.ref.Group, Kind: r.ref.Kind, Namespace: r.ref.Namespace, Name: r.ref.Name}
}

// subtract divides the next version's changes into its own and those that the running version makes too. It divides an
// update field by field. A restart or a loss is always its own: the running version may do the same whenever it starts,
// and an upgrade is such a start.
func subtract(next, running []change) (own, common []result.Change) {
	type identity struct {
		object result.Object
		action result.Action
	}
	identify := func(c change) identity {
		c.object.Name = cmp.Or(c.generateName, c.object.Name)
		return identity{c.object, c.action}
	}
	theirs := map[identity]change{}
	for _, c := range running {
		theirs[identify(c)] = c
	}
	for _, c := range next {
		other, both := theirs[identify(c)]
		ownPart, commonPart := c, c
		ownPart.fields = slices.DeleteFunc(slices.Clone(c.fields), other.makes)
		commonPart.fields = slices.DeleteFunc(slices.Clone(c.fields), func(f field) bool { return !other.makes(f) })
		switch {
		case c.isHarmful() && (len(ownPart.fields) == 0 || ownPart.verdict() != c.verdict()):
			own = append(own, c.report())
		case both && len(ownPart.fields) == 0:
			common = append(common, c.report())
		case c.action == result.Update && len(commonPart.fields) > 0:
			own, common = append(own, ownPart.report()), append(common, commonPart.report())
		default:
			own = append(own, c.report())
		}
	}
	return own, common
}

// makes says whether the change gives a field the same value. A Secret's values count as the same, since most are random.
func (c change) makes(f field) bool {
	return slices.ContainsFunc(c.fields, func(other field) bool { return other.path == f.path && f.alike(f.after, other.after) })
}
