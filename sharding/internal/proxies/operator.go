package proxies

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Operator says whether the operator of a shard is at work. The controller keeps no history of that, because a new
// leader would lack it. The proxies count the operator's breaks instead, and each break changes an entry in Runs.
type Operator struct {
	units.Operator
	// absence, if not empty, says why no replica is at work.
	absence string
	// working has the proxies whose operator watches roots, and leads if the shard elects a leader.
	working []*Proxy
	proxies []*Proxy
}

// Operator reads the reports of the shard, whose name is given.
func (s Shard) Operator(name string) Operator {
	o := Operator{proxies: s.Proxies}
	var elected, led, outdated []string
	for _, proxy := range s.Proxies {
		if breaker := proxy.Report.Breaker; breaker != nil && breaker.Trip != nil {
			o.Tripped = breaker.Trip.String()
		}
		if operator := proxy.Report.Operator; operator != nil {
			elected, led = append(elected, operator.Elects...), append(led, operator.Leads...)
		} else {
			outdated = append(outdated, cmp.Or(ptr.Deref(proxy.Lease.Spec.HolderIdentity, ""), proxy.Lease.Name))
		}
	}
	leaderless := slices.DeleteFunc(slices.Clone(elected), func(lease string) bool { return slices.Contains(led, lease) })
	switch {
	case len(outdated) > 0:
		o.Outdated = slices.Min(outdated)
		o.absence = fmt.Sprintf("a proxy of %s is too old to report on its operator", name)
		return o
	case len(leaderless) > 0:
		o.absence = fmt.Sprintf("no operator of %s holds the leader lease %s", name, slices.Min(leaderless))
		return o
	}
	for _, proxy := range s.Proxies {
		operator := proxy.Report.Operator
		if len(operator.Watching) == 0 || len(elected) > 0 && len(operator.Leads) == 0 {
			continue
		}
		o.working = append(o.working, proxy)
		o.Runs = append(o.Runs, fmt.Sprintf("%s/%d", proxy.Lease.UID, operator.Breaks))
		// A proxy goes on reporting a watch for a while after it has closed.
		if heard := proxy.renewed.Add(-proxylease.ReconnectsWithin); o.Heard.IsZero() || heard.Before(o.Heard) {
			o.Heard = heard
		}
	}
	slices.Sort(o.Runs)
	return o
}

// Unattended says why the operator is not known to be at work on all of these roots, which the named shard has.
// It is empty if each root is watched, and has been read, by a replica that is at work, and no guard keeps back a change to it.
func (o Operator) Unattended(name string, roots []rules.RootReference, assignmentOf func(rules.RootReference) *rules.ShardAssignment) string {
	if o.absence != "" {
		return o.absence
	}
	for _, root := range roots {
		watched, read, assignment := false, false, assignmentOf(root)
		for _, proxy := range o.working {
			if (proxylease.Report{Watches: proxy.Report.Operator.Watching}).Covers(root) {
				watched, read = true, read || assignment != nil && proxy.Report.Read(assignment)
			}
		}
		switch {
		case !watched:
			return "no working operator of " + name + " is watching it"
		case !read:
			return "the operator of " + name + " has not read it"
		// The refused write may be the very change that breaks the unit, whichever replica has tried it.
		case slices.ContainsFunc(o.proxies, func(p *Proxy) bool { return p.Report.Guarded(assignment) }):
			return "the guard has refused a change that the operator of " + name + " has yet to try again"
		}
	}
	return ""
}
