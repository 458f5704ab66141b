package docs

import (
	"bytes"
	"testing"

	"github.com/russross/blackfriday/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/rules"
)

// TestManifestsAreValid checks each YAML block that is a whole ShardRules or ShardRollout.
func TestManifestsAreValid(t *testing.T) {
	checked := map[string]int{}
	for name, page := range readPages(t) {
		for _, block := range find(page, blackfriday.CodeBlock) {
			if string(block.Info) != "yaml" || !bytes.Contains(block.Literal, []byte("apiVersion: "+rules.GroupVersion.String())) {
				continue
			}
			var manifest metav1.TypeMeta
			err := yaml.Unmarshal(block.Literal, &manifest)
			if err == nil {
				checked[manifest.Kind]++
				err = checkManifest(manifest.Kind, block.Literal)
			}
			if err != nil {
				t.Errorf("%s: %v, in\n%s", name, err, block.Literal)
			}
		}
	}
	if checked["ShardRules"] == 0 || checked["ShardRollout"] == 0 {
		t.Errorf("found %v, want examples of both kinds", checked)
	}
}

func checkManifest(kind string, text []byte) error {
	if kind == "ShardRollout" {
		return yaml.UnmarshalStrict(text, &rules.ShardRollout{})
	}
	var shardRules rules.ShardRules
	if err := yaml.UnmarshalStrict(text, &shardRules); err != nil {
		return err
	}
	_, err := shardRules.Spec.Compile()
	return err
}
