package fence

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// reason is why a write is refused, as the metric labels it.
type reason string

const (
	hidden     reason = "hidden"
	handover   reason = "handover"
	guarded    reason = "guarded"
	foreign    reason = "foreign"
	split      reason = "split"
	orphan     reason = "orphan"
	lapsed     reason = "lapsed"
	relinking  reason = "relinking"
	unassigned reason = "unassigned"
)

// refusal is the fence's no. It is a 409 unless notFound is set.
type refusal struct {
	reason   reason
	notFound bool
	message  string
}

// claim is a root that an object links to, with the UID that it was found to have. It is absent if that is empty.
type claim struct {
	root assignments.Ref
	uid  string
	// unseen is set if the operator's watch on such roots lags, and has not brought this one yet.
	unseen bool
}

// intent is what a write would touch.
type intent struct {
	// stored are the roots of the object as it is, and submitted those that the write gives it.
	stored, submitted []claim
	// isRoot says that the stored object is itself the root.
	isRoot bool
	// removes is set for a delete or an eviction, which must not be retried if it came from half a view.
	removes bool
	// vital is set for Leases and Events, which an operator needs to keep running and to complain.
	vital         bool
	showsChildren bool
}

// decide is the write table. It returns nil for a write that may go upstream.
func decide(in intent, at assignments.Snapshot) *refusal {
	no := func(why reason, format string, args ...any) *refusal {
		return &refusal{reason: why, message: fmt.Sprintf("shard %q ", at.Shard) + fmt.Sprintf(format, args...)}
	}
	if refused := in.judge(in.stored, true, at, no); refused != nil {
		return refused
	}
	if refused := in.judge(in.submitted, false, at, no); refused != nil {
		return refused
	}
	shared := len(in.stored)+len(in.submitted) == 0
	switch {
	case shared && in.vital:
		return nil
	case at.Lapsed:
		return no(lapsed, "writes nothing while its proxy is stopping or cannot renew its Lease")
	case at.Relinking:
		return no(relinking, "writes nothing while the rules change what links to what")
	case shared && in.removes && at.Relisting: // under other links it was a child, whose root may not be shown yet
		return no(relinking, "deletes nothing until its operator has listed everything again")
	}
	return nil
}

type refuser func(why reason, format string, args ...any) *refusal

func (in intent) judge(claims []claim, stored bool, at assignments.Snapshot, no refuser) *refusal {
	existing := slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return c.uid == "" })
	if len(existing) == 0 {
		return in.judgeOrphan(claims, at, no)
	}
	var refused *refusal
	visible, rootHidden := false, false
	for _, c := range existing {
		standing := at.Roots[c.root]
		judged := standing.Assigned && standing.UID == c.uid
		ours := judged && standing.Ours
		visible = visible || ours && (!in.isRoot || !standing.RootWaits) || !in.isRoot && in.showsChildren && judged && standing.Shard != ""
		rootHidden = rootHidden || !ours || standing.RootWaits || c.unseen
		switch unit := unitName(c.root, standing); {
		case !judged:
			refused = no(unassigned, "does not have %s, which the controller has not assigned yet", unit)
		case standing.Draining:
			refused = no(handover, "does not have %s, which shard %q is handing over", unit, standing.Shard)
		case standing.Shard == "":
			refused = no(foreign, "does not have %s, which is held", unit)
		case !ours:
			refused = no(foreign, "does not have %s, which is in shard %q", unit, standing.Shard)
		case refused != nil:
		case !standing.Open:
			refused = no(handover, "may not write %s until its operator has read all its children, and that has settled", unit)
		case in.removes && (standing.RootWaits || c.unseen), in.isRoot && standing.RootWaits:
			refused = no(handover, "has not yet shown its operator the root of this object in %s", unit)
		}
	}
	if refused == nil {
		return nil
	}
	if a, b, apart := firstApart(rootsOf(existing), at.RootState); apart && visible {
		refused = no(split, "may not write an object that is split between %s in shard %q and %s in shard %q",
			a.Value(), at.Roots[a].Shard, b.Value(), at.Roots[b].Shard)
	}
	if stored && !visible {
		refused.reason = hidden
	}
	refused.notFound = stored && (!visible || in.removes && rootHidden)
	return refused
}

func firstApart(roots []assignments.Ref, standing func(assignments.Ref) assignments.RootState) (a, b assignments.Ref, apart bool) {
	for i, one := range roots {
		for _, other := range roots[:i] {
			if visibility.Apart(standing(other), standing(one)) {
				return other, one, true
			}
		}
	}
	return a, b, false
}

// judgeOrphan lets only the last shard of the absent roots write, or else the default one.
func (in intent) judgeOrphan(claims []claim, at assignments.Snapshot, no refuser) *refusal {
	var refused *refusal
	hasLastShard := false
	for _, c := range claims {
		standing := at.Roots[c.root]
		hasLastShard = hasLastShard || standing.Shard != ""
		if standing.Shard != "" && !standing.Ours {
			refused = no(orphan, "may not write what %s left behind: shard %q had it last", c.root.Value(), standing.Shard)
		}
	}
	if len(claims) > 0 && !hasLastShard && at.Shard != at.DefaultShard {
		refused = no(orphan, "may not write an object of %s, which does not exist: that is for the default shard %q", claims[0].root.Value(), at.DefaultShard)
	}
	if refused != nil {
		refused.notFound = in.removes
	}
	return refused
}

func unitName(root assignments.Ref, standing assignments.RootState) string {
	if standing.Unit != nil && standing.Unit.Lead != root.Value() {
		return fmt.Sprintf("the unit of %s (with %s)", standing.Unit.Lead, root.Value())
	}
	return "the unit of " + root.Value().String()
}
