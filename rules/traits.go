package rules

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Traits is what a policy reads from one root.
//
// +kubebuilder:object:generate=false
type Traits struct {
	// Rank is the kind's place among the roots. The lowest leads.
	Rank int
	// References have the namespace that the root implies, also for cluster-scoped kinds.
	References []RootReference
	// Group is the value at groupBy, if there is one.
	Group   string
	Healthy bool
	// Version is nil for a root without the annotation, and with VersionError.
	Version      *semver.Version
	VersionError error
}

// rootKind is a compiled Root.
type rootKind struct {
	rank       int
	references []compiledReference
	groupBy    fieldPath
	healthy    *expression
}

type compiledReference struct {
	path fieldPath
	kind GroupKind
}

// IsRoot says whether a kind is a root kind.
func (p *Policy) IsRoot(kind GroupKind) bool { return p.kinds[kind] != nil }

// Traits reads a root, whose kind must be a root kind.
func (p *Policy) Traits(kind GroupKind, root *unstructured.Unstructured) Traits {
	compiled := p.kinds[kind]
	traits := Traits{Rank: compiled.rank, Healthy: compiled.isHealthy(root)}
	for _, reference := range compiled.references {
		reference.path.visit(root.Object, func(value any) {
			target := RootReference{GroupKind: reference.kind}
			switch value := value.(type) {
			case string:
				target.Name = value
			case map[string]any:
				target.Name, _ = value["name"].(string)
				target.Namespace, _ = value["namespace"].(string)
			}
			if target.Name != "" {
				target.Namespace = cmp.Or(target.Namespace, root.GetNamespace())
				traits.References = append(traits.References, target)
			}
		})
	}
	if compiled.groupBy != nil {
		var values []string
		compiled.groupBy.visit(root.Object, func(value any) { values = append(values, fmt.Sprint(value)) })
		traits.Group = strings.Join(values, "\n")
	}
	if versioning := p.Spec.Versioning; versioning != nil {
		if text, marked := root.GetAnnotations()[versioning.Annotation]; marked {
			traits.Version, traits.VersionError = parseVersion(text)
		}
	}
	return traits
}

func (k *rootKind) isHealthy(root *unstructured.Unstructured) bool {
	if k.healthy != nil {
		healthy, _ := k.healthy.holds(root.Object) // A root that has no status yet is not healthy.
		return healthy
	}
	healthy := false
	fieldPath{"status", "conditions"}.visit(root.Object, func(value any) {
		condition, _ := value.(map[string]any)
		if condition["type"] != ConditionReady || condition["status"] != "True" {
			return
		}
		observed, found, _ := unstructured.NestedInt64(condition, "observedGeneration")
		if !found {
			observed, found, _ = unstructured.NestedInt64(root.Object, "status", "observedGeneration")
		}
		healthy = !found || observed == root.GetGeneration()
	})
	return healthy
}

// fieldPath leads through maps. Lists on the way, and at the end, are flattened.
type fieldPath []string

// parsePath also takes the leading dot and the [*] of kubectl's JSONPath.
func parsePath(text string) (fieldPath, error) {
	plain := strings.NewReplacer("[*]", "", "[]", "").Replace(strings.TrimPrefix(text, "."))
	path := strings.Split(plain, ".")
	for _, field := range path {
		if field == "" || strings.ContainsAny(field, "[]{}$*\\ ") || path[0] == "self" {
			return nil, fmt.Errorf("%q is not a field path: write field names with dots between, such as spec.clusterRef", text)
		}
	}
	return path, nil
}

func (p fieldPath) visit(value any, found func(any)) {
	if list, ok := value.([]any); ok {
		for _, item := range list {
			p.visit(item, found)
		}
	} else if fields, ok := value.(map[string]any); ok && len(p) > 0 {
		p[1:].visit(fields[p[0]], found)
	} else if value != nil && len(p) == 0 {
		found(value)
	}
}
