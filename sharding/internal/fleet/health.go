package fleet

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// maxSymptom keeps a long message of an operator from filling the table.
const maxSymptom = 200

// symptom says what is wrong with the first root that is not healthy. It names that root unless it is the lead.
func symptom(policy *rules.Policy, members []units.Member) string {
	i := slices.IndexFunc(members, func(m units.Member) bool { return !m.Healthy })
	if i < 0 {
		return ""
	}
	root := members[i]
	kind := slices.IndexFunc(policy.Operator.Roots, func(r rules.Root) bool { return r.GroupKind == root.Ref.GroupKind })
	fields, _ := root.Content.Decode() // It was decoded once to tell its health.
	text := describeHealth(&unstructured.Unstructured{Object: fields}, policy.Operator.Roots[kind].Healthy)
	if i > 0 {
		text = root.Ref.String() + ": " + text
	}
	return text
}

// describeHealth quotes what an unhealthy root's health is read from: its Ready condition, or the fields that the expression names.
func describeHealth(root *unstructured.Unstructured, expression string) string {
	status, _ := root.Object["status"].(map[string]any)
	var text string
	switch {
	case len(status) == 0:
		text = "it has no status"
	case expression == "":
		text = describeReady(status, root.GetGeneration())
	default:
		text = cmp.Or(describeFields(root, expression), "this does not hold: "+expression)
	}
	// The operator wrote this text, so it may have line breaks or a terminal's control codes.
	runes := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
	if len(runes) > maxSymptom {
		return string(runes[:maxSymptom]) + "..."
	}
	return string(runes)
}

func describeReady(status map[string]any, generation int64) string {
	conditions, _ := status["conditions"].([]any)
	for _, item := range conditions {
		condition, _ := item.(map[string]any)
		switch {
		case condition["type"] != rules.ConditionReady:
			continue
		case condition["status"] == "True":
			return fmt.Sprintf("its status is older than generation %d", generation)
		}
		text := fmt.Sprintf("Ready is %v", condition["status"])
		for _, key := range []string{"reason", "message"} {
			if detail, _ := condition[key].(string); detail != "" {
				text += ": " + detail
			}
		}
		return text
	}
	return "it has no Ready condition"
}

var statusField = regexp.MustCompile(`\bself\.(status(?:\.\w+)+)`)

// describeFields gives the values of the plain status fields that an expression names.
func describeFields(root *unstructured.Unstructured, expression string) string {
	var parts []string
	for _, match := range statusField.FindAllStringSubmatch(expression, -1) {
		path := match[1]
		value, found, err := unstructured.NestedFieldNoCopy(root.Object, strings.Split(path, ".")...)
		part := fmt.Sprintf("%s is %v", path, value)
		switch value.(type) {
		case map[string]any, []any:
			continue
		}
		switch {
		case err != nil: // The last name is that of a function, as in self.status.conditions.exists(...).
			continue
		case !found:
			part = path + " is not set"
		case path == "status.observedGeneration" && value == root.GetGeneration():
			continue
		case path == "status.observedGeneration":
			part = fmt.Sprintf("its status is older than generation %d", root.GetGeneration())
		}
		if !slices.Contains(parts, part) {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, ", ")
}
