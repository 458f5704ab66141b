package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// steps is a rollout's spec.steps and spec.last, with their matches compiled.
type steps struct {
	list []step
	last []*rules.Matcher
}

type step struct {
	rules.Step
	matcher *rules.Matcher
}

func compileSteps(spec *rules.ShardRolloutSpec, compile func(*rules.Match) (*rules.Matcher, error)) (steps, error) {
	var compiled steps
	for i, written := range spec.Steps {
		next := step{Step: written}
		if written.Match != nil {
			var err error
			if next.matcher, err = compile(written.Match); err != nil {
				return steps{}, fmt.Errorf("the match of step %d: %w", i+1, err)
			}
		}
		compiled.list = append(compiled.list, next)
	}
	for i, match := range spec.Last {
		group, err := compile(&match)
		if err != nil {
			return steps{}, fmt.Errorf("group %d of last: %w", i+1, err)
		}
		compiled.last = append(compiled.last, group)
	}
	return compiled, nil
}

// Matchers returns the matches of the rollouts that are not retired.
func Matchers(rollouts []rules.ShardRollout) (all []*rules.Matcher) {
	for i := range rollouts {
		if !rollouts[i].Status.Retired {
			compiled, _ := compileSteps(&rollouts[i].Spec, (*rules.Match).Compile) // Steps that do not compile are refused.
			all = append(all, compiled.matchers()...)
		}
	}
	return all
}

func (s steps) matchers() []*rules.Matcher {
	all := slices.Clone(s.last)
	for _, step := range s.list {
		if step.matcher != nil {
			all = append(all, step.matcher)
		}
	}
	return all
}

// canJudge says whether every root of the fleet has been read for the expressions of these steps.
func (s steps) canJudge(fleet *units.Snapshot) bool {
	for _, matcher := range s.matchers() {
		for i := range fleet.Units {
			if !matcher.CanJudge(fleet.Units[i].Facts) {
				return false
			}
		}
	}
	return true
}

func movesAll(list []rules.Step) bool {
	return slices.ContainsFunc(list, func(s rules.Step) bool { return s.Percent == 100 })
}

// lastGroup returns the number of the latest group in spec.last that matches any root of the unit, or 0 if none does. A group
// whose match cannot be evaluated counts as matching, so that a critical unit never moves early.
func (s steps) lastGroup(unit judgedUnit) (int, error) {
	for i, group := range slices.Backward(s.last) {
		matchesLead, leadErr := group.Matches(unit.Facts)
		other, otherErr := group.MatchesOtherRoot(unit.Facts)
		if matchesLead || other != nil {
			return i + 1, nil
		}
		if err := cmp.Or(leadErr, otherErr); err != nil {
			return i + 1, fmt.Errorf("group %d of last: %w", i+1, err)
		}
	}
	return 0, nil
}

// matchedBySteps reports whether the match of any of the first n steps selects the unit. It returns an error if none does, and
// one could not be evaluated.
func (s steps) matchedBySteps(unit judgedUnit, n int) (matched bool, doubt error) {
	for i, step := range s.list[:n] {
		if step.matcher == nil {
			continue
		}
		if matches, err := step.matcher.Matches(unit.Facts); err != nil {
			doubt = fmt.Errorf("the match of step %d: %w", i+1, err)
		} else if matches {
			return true, nil
		}
	}
	return false, doubt
}

// quota returns how many of total units the first n steps ask for by count or percent.
func (s steps) quota(total, n int) int {
	quota := 0
	for _, step := range s.list[:n] {
		quota = max(quota, int(step.Count), (total*int(step.Percent)+99)/100)
	}
	return quota
}

// covers reports whether a new unit belongs to the first n steps. A count covers no new unit, because existing units have
// filled it.
func (s steps) covers(unit judgedUnit, n int) bool {
	if n < 1 || n > len(s.list) {
		return false
	}
	if group, _ := s.lastGroup(unit); group > 0 && n < len(s.list) {
		return false
	}
	matched, _ := s.matchedBySteps(unit, n)
	return matched || slices.ContainsFunc(s.list[:n], func(s step) bool { return unit.Lead.Share()*100 < float64(s.Percent) })
}
