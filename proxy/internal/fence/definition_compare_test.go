package fence

import (
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

func TestWhichChangesOfACRDOnlyAdd(t *testing.T) {
	const stored = `
conversion: {strategy: Webhook, webhook: {clientConfig: {caBundle: b2xk, url: "https://hook.example.com"}}}
versions:
- name: v1
  served: true
  schema: {openAPIV3Schema: {properties: {
    list: {items: {properties: {inList: {type: string}}}},
    map: {additionalProperties: {properties: {inMap: {type: string}}}},
    free: {x-kubernetes-preserve-unknown-fields: true, properties: {inFree: {type: string}}}}}}
`
	parse := func(text string) (spec apiextensionsv1.CustomResourceDefinitionSpec) {
		if err := yaml.UnmarshalStrict([]byte(text), &spec); err != nil {
			t.Fatal(err)
		}
		return spec
	}
	for _, test := range []struct {
		from, to string
		want     bool
	}{
		{"b2xk", "bmV3", true},
		{"inList:", "more: {}, inList:", true},
		{"inMap:", "more: {}, inMap:", true},
		{"- name: v1", "- name: v2\n- name: v1", true},
		{"inFree:", "more: {}, inFree:", false},
		{"inList:", "renamed:", false},
		{"inMap: {type: string}", "inMap: {type: string, maxLength: 3}", false},
		{"name: v1", "name: v2", false},
		{"served: true", "served: false", false},
		{"strategy: Webhook", "strategy: None", false},
	} {
		if got := onlyAdds(parse(stored), parse(strings.Replace(stored, test.from, test.to, 1))); got != test.want {
			t.Errorf("%q in place of %q: got %t", test.to, test.from, got)
		}
	}
}
