package rules

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
)

// Decision is where the rules put a unit.
//
// +kubebuilder:object:generate=false
type Decision struct {
	// Shard is the shard that gets the unit. It is empty if the unit is held.
	Shard string
	// Rule names the rule that placed the unit. It is empty if no rule did.
	Rule string
	// Reason explains the decision to users.
	Reason string
	// Refused names, in order, the shards that would have got the unit if their `accepts` had allowed its version.
	Refused []string
	// Overlooked is a warning, if not empty: a rule matches a root of the unit other than its lead, and would have
	// placed the unit elsewhere.
	Overlooked string
}

// Decide returns the shard for a unit. It fails if a rule cannot be evaluated for the unit, because trying the later
// rules instead could move a unit that this one was meant to keep.
func (p *Policy) Decide(facts Facts) (Decision, error) {
	var refused []string
	decide := func(shard, rule, reason string) (Decision, error) {
		if len(refused) > 0 {
			reason += fmt.Sprintf("; version %s is not accepted by %s", facts.versionsText(), strings.Join(refused, ", "))
		}
		overlooked := p.overlooked(facts, rule, shard)
		if overlooked != "" {
			reason += "; " + overlooked
		}
		return Decision{Shard: shard, Rule: rule, Reason: reason, Refused: refused, Overlooked: overlooked}, nil
	}
	for i := range p.Spec.Rules {
		rule := &p.Spec.Rules[i]
		matches, err := p.matchers[i].Matches(facts)
		if err != nil {
			return Decision{}, fmt.Errorf("rule %s: %w", rule.Name, err)
		}
		if !matches {
			continue
		}
		if rule.Hold {
			return decide("", rule.Name, "held by rule "+rule.Name)
		}
		for _, shard := range rule.candidates(facts.Lead) {
			if p.Accepts(shard, facts) {
				return decide(shard, rule.Name, "rule "+rule.Name+" matches")
			}
			refused = appendNew(refused, []string{shard})
		}
	}
	if p.Accepts(p.Spec.DefaultShard, facts) {
		return decide(p.Spec.DefaultShard, "", "the default shard takes what no rule places")
	}
	refused = appendNew(refused, []string{p.Spec.DefaultShard})
	return decide("", "", "held")
}

// minFailoverUnderRestart is longer than the kubelet's longest back-off. With less, the restart that a move causes could
// count as a failure, and shards would hand their units back and forth for ever.
const minFailoverUnderRestart = 6 * time.Minute

// Failover returns a rule's failoverAfter and the shards of its spread, the best for a unit first. It returns 0 if the rule
// has no failover.
func (p *Policy) Failover(rule string, lead RootReference) (after time.Duration, shards []string) {
	for i := range p.Spec.Rules {
		if r := &p.Spec.Rules[i]; r.FailoverAfter != nil && r.Name == rule {
			if after = r.FailoverAfter.Duration; p.Operator.Handover == HandoverRestart {
				after = max(after, minFailoverUnderRestart)
			}
			return after, r.candidates(lead)
		}
	}
	return 0, nil
}

// overlooked looks for a rule, before the winning one, that matches some root of the unit but not its lead, and that
// would have placed the unit elsewhere. It describes the first such rule, or returns "".
func (p *Policy) overlooked(facts Facts, winner, shard string) string {
	if len(facts.OtherRoots) == 0 {
		return ""
	}
	for i := range p.Spec.Rules {
		rule := &p.Spec.Rules[i]
		if rule.Name == winner {
			break
		}
		sameOutcome := rule.Hold && shard == "" || slices.Contains(rule.candidates(facts.Lead), shard)
		// A percent is meant to leave some units out, so it is no mistake if another root happens to hash into it.
		outsideShare := rule.Match.Percent != nil && facts.Lead.Share()*100 >= float64(*rule.Match.Percent)
		if sameOutcome || outsideShare {
			continue
		}
		if root, _ := p.matchers[i].MatchesOtherRoot(facts); root != nil {
			if matchesLead, _ := p.matchers[i].Matches(facts); !matchesLead {
				return fmt.Sprintf("rule %s matches %s, but only the lead, %s, counts", rule.Name, root, facts.Lead)
			}
		}
	}
	return ""
}

// Accepts says whether the spec lists a shard, and the shard accepts the version of every root of the unit.
func (p *Policy) Accepts(shard string, facts Facts) bool {
	accepted, listed := p.accepts[shard]
	if accepted == nil {
		return listed
	}
	return !slices.ContainsFunc(facts.versions(), func(version *semver.Version) bool { return !accepted.Check(version) })
}

func (f Facts) versions() []*semver.Version {
	if f.Version == nil {
		return f.OtherVersions
	}
	return append([]*semver.Version{f.Version}, f.OtherVersions...)
}

func (f Facts) versionsText() string {
	var texts []string
	for _, version := range f.versions() {
		texts = append(texts, version.String())
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), " with ")
}

// candidates returns the rule's shards for a unit, the preferred one first. A spread uses weighted rendezvous hashing. A
// shard's score depends only on its own weight, so changing that weight moves units only to or from it.
func (r *Rule) candidates(lead RootReference) []string {
	if r.Shard != "" {
		return []string{r.Shard}
	}
	var shards []string
	scores := make(map[string]float64, len(r.Spread))
	for shard, weight := range r.Spread {
		if weight > 0 {
			shards = append(shards, shard)
			scores[shard] = -float64(weight) / math.Log(uniform(shard+"/"+lead.key()))
		}
	}
	slices.SortFunc(shards, func(a, b string) int { return cmp.Or(cmp.Compare(scores[b], scores[a]), cmp.Compare(a, b)) })
	return shards
}
