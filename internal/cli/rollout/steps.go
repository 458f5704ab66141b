package rollout

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// ParseSteps reads a list such as ns:staging+test,3,25%,100%. The list must end by moving every unit.
func ParseSteps(text string) ([]rules.Step, error) {
	var steps []rules.Step
	var reached rules.Step
	for word := range strings.SplitSeq(text, ",") {
		word = strings.TrimSpace(word)
		step, valid := parseStep(word)
		switch {
		case !valid:
			return nil, fmt.Errorf("%q is not a step: write ns:NAMESPACE, a number of units, or a share from 1%% to 100%%", word)
		case reached.Percent == 100:
			return nil, fmt.Errorf("step %q comes after 100%%, which has moved every unit: put it earlier", word)
		case step.Count > 0 && step.Count < reached.Count, step.Percent > 0 && step.Percent < reached.Percent:
			return nil, fmt.Errorf("step %q goes backwards: each step counts the units of those before it, as in 10%%,50%%,100%%", word)
		}
		reached.Count, reached.Percent = max(reached.Count, step.Count), max(reached.Percent, step.Percent)
		steps = append(steps, step)
	}
	if reached.Percent < 100 {
		return nil, errors.New("the steps would leave units with the old version: end them with 100%")
	}
	return steps, nil
}

func parseStep(word string) (_ rules.Step, valid bool) {
	if list, found := strings.CutPrefix(word, "ns:"); found {
		globs := strings.Split(list, "+")
		for _, glob := range globs {
			if _, err := path.Match(glob, ""); err != nil || glob == "" {
				return rules.Step{}, false
			}
		}
		return rules.Step{Match: &rules.Match{Namespaces: globs}}, true
	}
	digits, isShare := strings.CutSuffix(word, "%")
	number, err := strconv.ParseInt(digits, 10, 32)
	if isShare {
		return rules.Step{Percent: int32(number)}, err == nil && number >= 1 && number <= 100
	}
	return rules.Step{Count: int32(number)}, err == nil && number >= 1
}

// ParseLast reads a label selector for the units that go last.
func ParseLast(text string) (rules.Match, error) {
	selector, err := metav1.ParseToLabelSelector(text)
	if err != nil || len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return rules.Match{}, fmt.Errorf("%q is not a label selector that a rollout can use: write one such as tier=critical or 'tier notin (test,dev)'", text)
	}
	return rules.Match{ObjectSelector: selector}, nil
}
