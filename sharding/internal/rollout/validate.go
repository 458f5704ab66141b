package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"shardgate.dev/shardgate/internal/preview/digest"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/analysis"
)

// validate returns the reason for which a spec is refused, and an error that explains it. It repeats some checks of the CRD,
// because `shardgate plan` reads rollouts that the API server has not seen.
func validate(spec *rules.ShardRolloutSpec, policy *rules.Policy) (reason string, err error) {
	for _, shard := range []string{spec.From, spec.To} {
		if !policy.HasShard(shard) {
			var names []string
			for _, declared := range policy.Spec.Shards {
				names = append(names, declared.Name)
			}
			return "UnknownShard", fmt.Errorf("unknown shard %q: ShardRules %s has %s", shard, spec.ShardRules, strings.Join(names, ", "))
		}
	}
	if spec.From == spec.To {
		return "UnknownShard", errors.New("from and to must be different shards")
	}
	if err := validateOrder(spec.Steps); err != nil {
		return "InvalidSteps", err
	}
	if _, err := compileSteps(spec, policy.CompileMatch); err != nil {
		return "InvalidSteps", err
	}
	if spec.Preview != nil {
		if err := digest.Validate(spec.Preview); err != nil {
			return "InvalidPreview", err
		}
	}
	for _, check := range spec.Analysis {
		if err := analysis.Validate(check); err != nil {
			return "InvalidAnalysis", fmt.Errorf("analysis %s: %w", check.Name, err)
		}
	}
	return "", nil
}

// validateOrder checks that the steps only grow. It does not compare a count with a percent, because the result would change
// with the size of the fleet.
func validateOrder(list []rules.Step) error {
	if len(list) == 0 {
		return errors.New("there are no steps: add one, such as {percent: 100}")
	}
	const cumulative = "steps are cumulative, so each must include those before it"
	var count, percent int32
	for i, step := range list {
		switch forms := []bool{step.Match != nil, step.Count > 0, step.Percent > 0}; {
		case len(slices.DeleteFunc(forms, func(set bool) bool { return !set })) != 1 || step.Percent > 100:
			return fmt.Errorf("step %d needs exactly one of a match, a count from 1 and a percent from 1 to 100", i+1)
		case step.Count > 0 && step.Count < count:
			return fmt.Errorf("step %d goes backwards, from count %d to %d: %s", i+1, count, step.Count, cumulative)
		case step.Percent > 0 && step.Percent < percent:
			return fmt.Errorf("step %d goes backwards, from percent %d to %d: %s", i+1, percent, step.Percent, cumulative)
		case step.Percent == 0 && percent == 100:
			return fmt.Errorf("step %d goes backwards, after percent 100: %s", i+1, cumulative)
		}
		count, percent = max(count, step.Count), max(percent, step.Percent)
	}
	return nil
}

// competitor returns an earlier rollout that is still active, or nil. Only one rollout of a ShardRules may run at a time.
func competitor(rollout *rules.ShardRollout, all []rules.ShardRollout) *rules.ShardRollout {
	for i := range all {
		other := &all[i]
		active := other.Status.Sequence > 0 && !other.Status.Phase.Final() && !other.Status.Retired
		if active && other.Name != rollout.Name && (rollout.Status.Sequence == 0 || startOrder(other, rollout) < 0) {
			return other
		}
	}
	return nil
}

func competing(other *rules.ShardRollout) string {
	return fmt.Sprintf("rollout %s is active for ShardRules %s, and must complete or be aborted first", other.Name, other.Spec.ShardRules)
}
