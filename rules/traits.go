package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Traits is what the controller needs from one root to put it in a unit and to tell its health and version.
//
// +kubebuilder:object:generate=false
type Traits struct {
	// Rank is the position of the root's kind in the list of roots. A lower rank is preferred as a unit's lead.
	Rank int
	// References are the roots that this one names. One with no namespace of its own gets this root's, even if its kind
	// is cluster-scoped, because this package cannot know a kind's scope.
	References []RootReference
	// ReferencePaths has the path at which each of References was found.
	ReferencePaths []string
	// Group is the value at groupBy, if there is one.
	Group   string
	Healthy bool
	// Busy means that the root is in the middle of an operation, or that BusyError says why that cannot be told.
	Busy      bool
	BusyError error
	// Version is nil if the root lacks the version annotation, or if VersionError says that it cannot be read.
	Version      *semver.Version
	VersionError error
}

// rootKind is a compiled Root.
type rootKind struct {
	rank       int
	passive    bool
	references []compiledReference
	groupBy    fieldPath
	healthy    *expression
	busy       *expression
}

type compiledReference struct {
	path fieldPath
	kind GroupKind
	// written is the path as the spec has it.
	written string
}

// IsRoot says whether a kind is a root kind.
func (p *Policy) IsRoot(kind GroupKind) bool { return p.kinds[kind] != nil }

// WithoutPassive returns those of the roots that an operator must watch.
func (p *Policy) WithoutPassive(roots []RootReference) []RootReference {
	isPassive := func(root RootReference) bool { return p.IsRoot(root.GroupKind) && p.kinds[root.GroupKind].passive }
	if !slices.ContainsFunc(roots, isPassive) {
		return roots
	}
	return slices.DeleteFunc(slices.Clone(roots), isPassive)
}

// Traits reads the traits of a root. IsRoot must hold for its kind.
func (p *Policy) Traits(kind GroupKind, root *unstructured.Unstructured) Traits {
	compiled := p.kinds[kind]
	traits := Traits{Rank: compiled.rank, Healthy: compiled.isHealthy(root)}
	if compiled.busy != nil {
		traits.Busy, traits.BusyError = compiled.busy.holds(root.Object)
		traits.Busy = traits.Busy || traits.BusyError != nil
	}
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
				traits.ReferencePaths = append(traits.ReferencePaths, reference.written)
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
		healthy, _ := k.healthy.holds(root.Object) // An error means unhealthy, as for a root with no status yet.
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

// fieldPath is a list of field names that leads into an object.
type fieldPath []string

// parsePath parses a dotted path. It tolerates the leading dot and the [*] that users know from kubectl's JSONPath.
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

// visit calls found with each value at the path. Where the path meets a list, it follows every item.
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
