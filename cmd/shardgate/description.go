package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/rules"
)

// readDescription returns the ShardRules that --preset and --rules-file give together. With neither, it is empty.
func readDescription(presets []string, file string, stdin io.Reader) (*rules.ShardRules, error) {
	described := &rules.ShardRules{}
	if file != "" {
		objects, err := manifest.ReadObjects(file, stdin)
		if err != nil {
			return nil, err
		}
		found := slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool { return object.GetKind() != "ShardRules" })
		if len(found) != 1 {
			return nil, fmt.Errorf("%s has %d ShardRules: pass a file with one", file, len(found))
		}
		if err := manifest.Decode(found[0], described); err != nil {
			return nil, err
		}
	}
	for _, preset := range presets {
		if !slices.Contains(rules.Presets(), preset) {
			return nil, usageErrorf("there is no preset %q: choose from %s, or describe the operator with --rules-file", preset, strings.Join(rules.Presets(), ", "))
		}
		described.Spec.Preset = append(described.Spec.Preset, preset)
	}
	return described, nil
}
