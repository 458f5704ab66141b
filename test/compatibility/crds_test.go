package compatibility

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/harness"
)

type schema = apiextensionsv1.JSONSchemaProps

func TestCRDsAcceptWhatTheyAccepted(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, current build) {
		files, err := filepath.Glob(filepath.Join(released.source, "deploy", "crds", "*.yaml"))
		if err != nil || len(files) == 0 {
			t.Fatalf("found no CRD in the release: %v", err)
		}
		for _, file := range files {
			before, after := readCRD(t, file), readCRD(t, filepath.Join(current.source, "deploy", "crds", filepath.Base(file)))
			if before.Spec.Scope != after.Spec.Scope || !reflect.DeepEqual(before.Spec.Names, after.Spec.Names) {
				t.Errorf("%s has another scope or other names", before.Name)
			}
			for _, version := range before.Spec.Versions {
				i := slices.IndexFunc(after.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
					return v.Name == version.Name && v.Served
				})
				if i < 0 {
					t.Errorf("%s no longer serves %s", before.Name, version.Name)
					continue
				}
				if !reflect.DeepEqual(version.Subresources, after.Spec.Versions[i].Subresources) {
					t.Errorf("%s has other subresources in %s", before.Name, version.Name)
				}
				allowUnseenStatus(version.Schema.OpenAPIV3Schema, after.Spec.Versions[i].Schema.OpenAPIV3Schema)
				for _, change := range breakingChanges(before.Spec.Names.Kind, version.Schema.OpenAPIV3Schema, after.Spec.Versions[i].Schema.OpenAPIV3Schema) {
					t.Error(change)
				}
			}
		}
	})
}

// allowUnseenStatus accepts one new default: the status that tells kstatus that no controller has seen an object yet.
// It stands in only for a status that is absent, so it changes no stored value.
func allowUnseenStatus(before, after *schema) {
	status, added := before.Properties["status"], after.Properties["status"].Default
	if status.Default == nil && added != nil && string(added.Raw) == `{"observedGeneration":-1}` {
		status.Default = added
		before.Properties["status"] = status
	}
}

func TestBreakingChangesOfASchemaAreFound(t *testing.T) {
	const before = `{type: object, properties: {list: {type: array, maxItems: 5, items: {type: string, enum: [a, b]}}}}`
	for after, want := range map[string]string{
		before:                               "",
		`{type: object}`:                     "was removed",
		strings.Replace(before, "5", "6", 1): "",
		strings.Replace(before, "5", "4", 1): "narrower limit",
		strings.Replace(before, "maxItems", "minItems", 1):                  "narrower limit",
		strings.Replace(before, "a, b", "a, b, c", 1):                       "",
		strings.Replace(before, "a, b", "a", 1):                             "lost a value",
		strings.Replace(before, "string", "integer", 1):                     "another type",
		strings.Replace(before, "string", "string, default: a", 1):          "another type",
		strings.Replace(before, "object", "object, required: [list]", 1):    "now requires",
		strings.Replace(before, "properties: {", withRule("self.list"), 1):  "new rule",
		strings.Replace(before, "properties: {", withRule("self.added"), 1): "",
	} {
		var old, changed schema
		harness.Check(t, yaml.UnmarshalStrict([]byte(before), &old))
		harness.Check(t, yaml.UnmarshalStrict([]byte(after), &changed))
		if got := strings.Join(breakingChanges("x", &old, &changed), "\n"); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("for %s the changes are %q, want %q", after, got, want)
		}
	}
}

func withRule(field string) string {
	return `x-kubernetes-validations: [{rule: "has(` + field + `)"}], properties: {added: {type: string}, `
}

func readCRD(t *testing.T, path string) (crd apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	content, err := os.ReadFile(path)
	harness.Check(t, err)
	harness.Check(t, yaml.UnmarshalStrict(content, &crd))
	return crd
}

// breakingChanges lists the ways in which a schema refuses, drops or changes a value that it used to store.
func breakingChanges(path string, before, after *schema) (changes []string) {
	report := func(format string, args ...any) { changes = append(changes, path+" "+fmt.Sprintf(format, args...)) }
	if !reflect.DeepEqual(fixedPart(before), fixedPart(after)) {
		report("has another type, format, pattern, default or way of merging")
	}
	if lowered(before.MaxLength, after.MaxLength) || lowered(before.MaxItems, after.MaxItems) ||
		lowered(before.MaxProperties, after.MaxProperties) || lowered(before.Maximum, after.Maximum) ||
		raised(before.MinLength, after.MinLength) || raised(before.MinItems, after.MinItems) ||
		raised(before.MinProperties, after.MinProperties) || raised(before.Minimum, after.Minimum) {
		report("has a narrower limit")
	}
	stillAllowed := func(value apiextensionsv1.JSON) bool {
		return slices.ContainsFunc(after.Enum, func(other apiextensionsv1.JSON) bool { return slices.Equal(value.Raw, other.Raw) })
	}
	if after.Enum != nil && (before.Enum == nil || slices.ContainsFunc(before.Enum, func(value apiextensionsv1.JSON) bool { return !stillAllowed(value) })) {
		report("has lost a value")
	}
	for _, name := range after.Required {
		if !slices.Contains(before.Required, name) {
			report("now requires %s", name)
		}
	}
	for _, validation := range after.XValidations {
		known := slices.ContainsFunc(before.XValidations, func(old apiextensionsv1.ValidationRule) bool { return old.Rule == validation.Rule })
		if !known && !namesNewField(validation.Rule, before, after) {
			report("has a new rule about old fields alone: %s", validation.Rule)
		}
	}

	fields := fieldsOf(after)
	for name, field := range fieldsOf(before) {
		if fields[name] == nil {
			report("had the field %s, which was removed", name)
			continue
		}
		changes = append(changes, breakingChanges(path+"."+name, field, fields[name])...)
	}
	return changes
}

func fixedPart(s *schema) schema {
	return schema{
		Type: s.Type, Format: s.Format, Pattern: s.Pattern, Default: s.Default, Nullable: s.Nullable, XIntOrString: s.XIntOrString,
		XListType: s.XListType, XListMapKeys: s.XListMapKeys, XMapType: s.XMapType, XPreserveUnknownFields: s.XPreserveUnknownFields,
	}
}

func lowered[N cmp.Ordered](before, after *N) bool {
	return after != nil && (before == nil || *after < *before)
}

func raised[N cmp.Ordered](before, after *N) bool {
	return after != nil && (before == nil || *after > *before)
}

// fieldsOf returns the schemas one level down. "*" stands for the items of a list or the values of a map.
func fieldsOf(s *schema) map[string]*schema {
	fields := map[string]*schema{}
	for name, field := range s.Properties {
		fields[name] = &field
	}
	if s.Items != nil {
		fields["*"] = s.Items.Schema
	} else if s.AdditionalProperties != nil {
		fields["*"] = s.AdditionalProperties.Schema
	}
	return fields
}

// namesNewField says whether a CEL rule reads a field that the old schema lacks, at any depth.
// Such a rule is taken to be about that field, which no stored object has.
func namesNewField(rule string, before, after *schema) bool {
	old := fieldsOf(before)
	for name, field := range fieldsOf(after) {
		if old[name] == nil && regexp.MustCompile(`\.`+regexp.QuoteMeta(name)+`\b`).MatchString(rule) {
			return true
		}
		if old[name] != nil && namesNewField(rule, old[name], field) {
			return true
		}
	}
	return false
}
