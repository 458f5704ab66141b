package controller_test

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestEveryCommandNamesAUnitThatHasMuchOfTheFleet(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Roots[0].References = []rules.Reference{{Path: "spec.issuer", Kind: s.kind.Kind}}
	hub := s.root("hub")
	s.root("alone")
	for i := range 100 {
		root := s.kind.New(s.namespace, fmt.Sprint("user-", i))
		root.Object["spec"] = map[string]string{"issuer": hub.GetName()}
		s.Create(t, root)
	}
	s.start()
	s.WaitRules(t, s.rules.Name, "warns of the unit", func(status rules.ShardRulesStatus) bool {
		return len(status.Warnings) == 1 && status.Warnings[0].Reason == rules.WarningLargeUnit
	})

	manifest, err := yaml.Marshal(map[string]any{
		"apiVersion": rules.GroupVersion.String(), "kind": "ShardRules", "metadata": map[string]string{"name": s.rules.Name}, "spec": s.rules.Spec,
	})
	harness.Check(t, err)
	says := []string{"has 101 of the 102 roots (99%)", "100 of kind Widget refer to Widget " + s.namespace + "/hub by spec.issuer"}
	for _, command := range [][]string{
		{"plan", "-f", "-"}, {"status", s.rules.Name}, {"doctor"}, {"explain", "widgets." + s.kind.Group + "/user-7", "-n", s.namespace},
	} {
		result := s.ShardgateWithInput(t, string(manifest), command...)
		if !containsAll(strings.Join(strings.Fields(result.Stdout), " "), says) {
			t.Errorf("%s says:\n%s%s", command[0], result.Stdout, result.Stderr)
		}
	}
}
