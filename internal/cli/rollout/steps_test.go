package rollout

import (
	"strings"
	"testing"
)

func TestParseSteps(t *testing.T) {
	for text, want := range map[string]string{
		"ns:staging,25%,100%":    `match {"namespaces":["staging"]}; percent 25; percent 100`,
		"ns:a+dev-*, 3, 3, 100%": `match {"namespaces":["a","dev-*"]}; count 3; count 3; percent 100`,
		"":                       `"" is not a step`,
		"staging,100%":           `"staging" is not a step`,
		"ns:,100%":               `"ns:" is not a step`,
		"ns:[,100%":              `"ns:[" is not a step`,
		"0,100%":                 `"0" is not a step`,
		"12.5%,100%":             `"12.5%" is not a step`,
		"101%":                   `"101%" is not a step`,
		"50%,25%,100%":           `step "25%" goes backwards`,
		"5,50%,2,100%":           `step "2" goes backwards`,
		"100%,ns:late":           `step "ns:late" comes after 100%`,
		"25,50,100":              "end them with 100%",
	} {
		steps, err := ParseSteps(text)
		var described []string
		for _, step := range steps {
			described = append(described, DescribeStep(step))
		}
		if got := strings.Join(described, "; "); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q (%v), want %q", text, got, err, want)
		}
	}
}
