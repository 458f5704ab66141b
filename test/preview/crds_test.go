package preview

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/preview/crdcheck"
	"shardgate.dev/shardgate/internal/test/harness"
)

const installedSchema = `
type: object
properties:
  status: {type: object, x-kubernetes-preserve-unknown-fields: true}
  spec:
    type: object
    properties:
      size: {type: integer, maximum: 10}
      tier: {type: string, enum: [gold, silver]}
      note: {type: string}
      unused: {type: string}`

func TestTheNextCRDsAreCheckedAgainstWhatIsStored(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	kind := harness.Kind{Group: harness.UniqueGroup(), Kind: "Store"}
	type definition = apiextensionsv1.CustomResourceDefinition
	withSchema := func(t *testing.T, replacements ...string) *definition {
		crd := kind.CRD()
		crd.Spec.Versions[0].Schema.OpenAPIV3Schema = &apiextensionsv1.JSONSchemaProps{}
		harness.Check(t, yaml.UnmarshalStrict([]byte(strings.NewReplacer(replacements...).Replace(installedSchema)), crd.Spec.Versions[0].Schema.OpenAPIV3Schema))
		return crd
	}
	installed := withSchema(t)
	cluster.InstallCRD(t, installed)
	namespace := cluster.Namespace(t, "stores")
	small, large := kind.New(namespace, "small"), kind.New(namespace, "large")
	small.Object["spec"] = map[string]any{"size": int64(1), "tier": "silver"}
	large.Object["spec"] = map[string]any{"size": int64(9), "tier": "gold", "note": "confidential"}
	cluster.Create(t, small, large)

	addVersion := func(crd *definition) {
		added := *crd.Spec.Versions[0].DeepCopy()
		added.Name, crd.Spec.Versions[0].Storage = "v9", false
		crd.Spec.Versions = append(crd.Spec.Versions, added)
	}
	for name, test := range map[string]struct {
		replace []string
		edit    func(*definition)
		// want has a part of each finding, as "breaking path: message [objects]".
		want []string
	}{
		"the same":  {},
		"widened":   {replace: []string{"maximum: 10", "maximum: 20", "silver]", "silver, bronze]", "unused:", "added: {type: string}\n      unused:"}},
		"narrowed":  {replace: []string{"maximum: 10", "maximum: 5"}, want: []string{"true spec.size: stored objects would no longer validate: Invalid value: should be less than or equal to 5 [large]", "false spec.size: its maximum goes from 10 to 5 []"}},
		"less enum": {replace: []string{"gold, silver", "gold"}, want: []string{`supported values: "gold" [small]`, `false spec.tier: it can no longer be "silver" []`}},
		"removed":   {replace: []string{"note:", "remark:", "unused:", "spare:"}, want: []string{"true spec.note: the field is removed [large]", "false spec.unused: the field is removed []"}},
		"retyped":   {replace: []string{"note: {type: string}", "note: {type: integer}"}, want: []string{"must be of type integer [large]", "the type changes from string to integer []"}},
		"required":  {replace: []string{"    type: object\n    prop", "    type: object\n    required: [note]\n    prop"}, want: []string{"true spec.note: stored objects would no longer validate: Required value [small]", "becomes required []"}},
		"a rule":    {replace: []string{"maximum: 10", "maximum: 10, x-kubernetes-validations: [{rule: self > 1}]"}, want: []string{"failed rule: self > 1 [small]", "it must pass the rule self > 1 []"}},
		"a default": {replace: []string{"unused: {", "unused: {default: x, "}, want: []string{`false spec.unused: the default changes from none to "x" []`}},
		"refused":   {edit: func(crd *definition) { crd.Spec.Scope = apiextensionsv1.ClusterScoped }, want: []string{"true : the API server refuses it"}},
		"not served": {
			edit: func(crd *definition) { addVersion(crd); crd.Spec.Versions[0].Served = false },
			want: []string{"true : the version is no longer served", "false : objects are stored in this version instead"},
		},
		"a stored version goes": {
			edit: func(crd *definition) { addVersion(crd); crd.Spec.Versions = crd.Spec.Versions[1:] },
			want: []string{"true : the version is removed, and objects may be stored in it", "objects are stored in this version instead"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			next := withSchema(t, test.replace...)
			if test.edit != nil {
				test.edit(next)
			}
			outcome, err := crdcheck.Check(t.Context(), cluster.Client, []*definition{next}, nil)
			harness.Check(t, err)
			var got []string
			for _, finding := range outcome.Findings {
				var names []string
				for _, object := range finding.Objects {
					names = append(names, object.Name)
				}
				got = append(got, fmt.Sprintf("%t %s: %s %v", finding.Breaking, finding.Path, finding.Message, names))
			}
			if !slices.EqualFunc(got, test.want, strings.Contains) || strings.Contains(fmt.Sprint(got), "confidential") {
				t.Errorf("the findings are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(test.want, "\n"))
			}
			if differs := test.replace != nil || test.edit != nil; differs != strings.Contains(fmt.Sprint(outcome.Notes), "were not applied") {
				t.Errorf("the notes are %q", outcome.Notes)
			}
		})
	}

	harness.Check(t, cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(installed), installed))
	if installed.Generation != 1 {
		t.Errorf("the checks have changed the CRD to %+v", installed.Spec)
	}
}
