package fence

import (
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// onlyAdds says whether a CRD changes by nothing but new versions, new fields and the CA of its conversion webhook,
// which the version that holds the certificate must be able to rotate. It changes both specs.
func onlyAdds(before, after apiextensionsv1.CustomResourceDefinitionSpec) bool {
	for _, spec := range []apiextensionsv1.CustomResourceDefinitionSpec{before, after} {
		if c := spec.Conversion; c != nil && c.Webhook != nil && c.Webhook.ClientConfig != nil {
			c.Webhook.ClientConfig.CABundle = nil
		}
	}
	var kept []apiextensionsv1.CustomResourceDefinitionVersion
	for _, old := range before.Versions {
		i := slices.IndexFunc(after.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == old.Name })
		if i < 0 {
			return false
		}
		version := after.Versions[i]
		if kept = append(kept, version); old.Schema != nil && version.Schema != nil {
			dropNewFields(old.Schema.OpenAPIV3Schema, version.Schema.OpenAPIV3Schema)
		}
	}
	after.Versions = kept
	return equality.Semantic.DeepEqual(before, after)
}

// dropNewFields removes from a schema the fields that an earlier one lacks.
func dropNewFields(before, after *apiextensionsv1.JSONSchemaProps) {
	if before == nil || after == nil {
		return
	}
	// Where unknown fields are kept, a new field would prune or refuse what is stored under its name.
	if before.XPreserveUnknownFields == nil || !*before.XPreserveUnknownFields {
		maps.DeleteFunc(after.Properties, func(name string, _ apiextensionsv1.JSONSchemaProps) bool {
			_, existed := before.Properties[name]
			return !existed
		})
	}
	for name, old := range before.Properties {
		if field, found := after.Properties[name]; found {
			dropNewFields(&old, &field) // The copy shares its maps and pointers with the original.
		}
	}
	if before.Items != nil && after.Items != nil {
		dropNewFields(before.Items.Schema, after.Items.Schema)
	}
	if before.AdditionalProperties != nil && after.AdditionalProperties != nil {
		dropNewFields(before.AdditionalProperties.Schema, after.AdditionalProperties.Schema)
	}
}
