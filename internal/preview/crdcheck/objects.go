package crdcheck

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/preview/result"
)

const pageSize = 250

// compiled is the schema of one version, in the forms in which the API server applies it.
type compiled struct {
	structural *schema.Structural
	values     validation.SchemaValidator
	rules      *cel.Validator
}

func compile(v *version) (*compiled, error) {
	if v.Schema == nil || v.Schema.OpenAPIV3Schema == nil {
		return nil, errors.New("it is missing")
	}
	var props apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(v.Schema.OpenAPIV3Schema, &props, nil); err != nil {
		return nil, err
	}
	structural, err := schema.NewStructural(&props)
	if err != nil {
		return nil, err
	}
	if problems := schema.ValidateStructural(nil, structural); len(problems) > 0 {
		return nil, problems[0]
	}
	values, _, err := validation.NewSchemaValidator(&props)
	return &compiled{structural: structural, values: values, rules: cel.NewValidator(structural, true, celconfig.PerCallLimit)}, err
}

// problem is a way in which an object does not fit a schema. It is the same for all objects that have the same cause.
type problem struct{ path, message string }

var listIndex = regexp.MustCompile(`\[\d+\]`)

// problems does to a copy of an object what the API server does when it reads the object and writes it back.
func (c *compiled) problems(ctx context.Context, stored *unstructured.Unstructured) []problem {
	var found []problem
	add := func(path, message string) {
		if p := (problem{listIndex.ReplaceAllString(strings.TrimPrefix(path, "<nil>"), "[*]"), message}); !slices.Contains(found, p) {
			found = append(found, p)
		}
	}
	object := stored.DeepCopy().Object
	for _, path := range pruning.PruneWithOptions(object, c.structural, true, schema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}) {
		add(path, fieldRemoved)
	}
	defaulting.PruneNonNullableNullsWithoutDefaults(object, c.structural)
	defaulting.Default(object, c.structural)
	invalid := slices.Concat(validation.ValidateCustomResource(nil, object, c.values), listtype.ValidateListSetsAndMaps(nil, c.structural, object))
	if len(invalid) == 0 { // Rules assume values of the right types.
		invalid, _ = c.rules.Validate(ctx, nil, c.structural, object, object, celconfig.RuntimeCELCostBudget)
	}
	for _, err := range invalid {
		// The value is left out, because it differs from object to object and may be confidential.
		detail := strings.TrimPrefix(err.Detail, err.Field+" in body ")
		if strings.HasPrefix(detail, "must be of type ") {
			detail, _, _ = strings.Cut(detail, ": ")
		}
		add(err.Field, "stored objects would no longer validate: "+strings.TrimSuffix(err.Type.String()+": "+detail, ": "))
	}
	return found
}

// checkObjects reports the problems that stored objects have with the next schema, and do not have with the installed one.
func (c *comparison) checkObjects(ctx context.Context, versionName string, before, after *compiled) error {
	return c.eachObject(ctx, versionName, func(object *unstructured.Unstructured) {
		problems := after.problems(ctx, object)
		if len(problems) == 0 {
			return
		}
		known := before.problems(ctx, object)
		for _, p := range problems {
			if slices.Contains(known, p) {
				continue
			}
			finding := c.findingFor(versionName, p)
			// An operator writes the status anew, so a field that is lost from it is no loss to the user.
			finding.Breaking = p.message != fieldRemoved || !strings.HasPrefix(p.path, "status.")
			finding.Objects = append(finding.Objects, result.Object{
				Group: c.installed.Spec.Group, Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName(),
			})
		}
	})
}

// findingFor returns the finding of a problem, and adds it if there is none.
func (c *comparison) findingFor(versionName string, p problem) *result.CRDFinding {
	i := slices.IndexFunc(c.Findings, func(f result.CRDFinding) bool {
		return f.CRD == c.next.Name && f.Version == versionName && f.Path == p.path && f.Message == p.message
	})
	if i < 0 {
		i = len(c.Findings)
		c.add(result.CRDFinding{Version: versionName, Path: p.path, Message: p.message})
	}
	return &c.Findings[i]
}

func (c *comparison) eachObject(ctx context.Context, versionName string, visit func(*unstructured.Unstructured)) error {
	namespaces := c.namespaces
	if len(namespaces) == 0 || c.installed.Spec.Scope == apiextensionsv1.ClusterScoped {
		namespaces = []string{""}
	}
	for _, namespace := range namespaces {
		for next, more := "", true; more; more = next != "" {
			var page unstructured.UnstructuredList
			page.SetAPIVersion(c.installed.Spec.Group + "/" + versionName)
			page.SetKind(c.installed.Spec.Names.Kind)
			if err := c.client.List(ctx, &page, client.InNamespace(namespace), client.Limit(pageSize), client.Continue(next)); err != nil {
				return fmt.Errorf("listing its objects: %w", err)
			}
			for i := range page.Items {
				visit(&page.Items[i])
			}
			next = page.GetContinue()
		}
	}
	return nil
}
