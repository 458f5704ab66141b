package learn

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

var (
	// goodConditions are the types that commonly sum up an object's health, the most telling first.
	goodConditions = []*regexp.Regexp{regexp.MustCompile(`^Ready$`), regexp.MustCompile(`^(Healthy|Available)$`), regexp.MustCompile(`^[A-Za-z]+(Ready|Available)$`)}
	stateField     = regexp.MustCompile(`^[A-Za-z]*(?i:health|phase|state|status|progress)$`)
	goodState      = regexp.MustCompile(`(?i)^(ready|green|running|healthy|available|active|succeeded|completed?)$`)
)

// health proposes an expression from the statuses of the live objects.
func health(k *kind) Line[string] {
	states, conditions, observes := map[string]string{}, map[string]bool{}, false
	for _, o := range k.objects {
		status, _, _ := unstructured.NestedFieldNoCopy(o.fields.Object, "status")
		fields, _ := status.(map[string]any)
		for name, value := range fields {
			// The least value is taken so that the result does not depend on the order of the objects.
			if text, _ := value.(string); stateField.MatchString(name) && goodState.MatchString(text) && (states[name] == "" || text < states[name]) {
				states[name] = text
			}
		}
		items, _ := fields["conditions"].([]any)
		for _, item := range items {
			condition, _ := item.(map[string]any)
			if name, _ := condition["type"].(string); name != "" {
				conditions[name] = conditions[name] || condition["status"] == "True"
			}
		}
		observes = observes || fields["observedGeneration"] != nil
	}
	if _, has := conditions["Ready"]; has {
		return Line[string]{Why: Why{Evidence: "They have a Ready condition, which is the default test of health."}}
	}

	var tests []string
	for _, name := range sortedKeys(states) {
		tests = append(tests, fmt.Sprintf("self.status.%s == %s", name, strconv.Quote(states[name])))
	}
	for _, pattern := range goodConditions {
		for _, name := range sortedKeys(conditions) {
			if len(tests) == 0 && conditions[name] && pattern.MatchString(name) {
				tests = append(tests, fmt.Sprintf(`self.status.conditions.exists(c, c.type == %q && c.status == "True")`, name))
			}
		}
	}
	if len(tests) == 0 {
		return Line[string]{Why: Why{Doubt: "No status showed what healthy looks like, so a rollout would wait for a Ready condition. Set healthy, to \"true\" if these never fail."}}
	}
	if observes {
		tests = append(tests, "self.status.observedGeneration == self.metadata.generation")
	}
	return Line[string]{strings.Join(tests, " && "), Why{Evidence: "Live objects have these values.", Doubt: "Only their wording says that they mean healthy."}}
}
