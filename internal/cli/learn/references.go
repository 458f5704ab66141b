package learn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/rules"
)

// likeness is how far the name of a field or a label resembles that of a kind.
type likeness int

const (
	unlike likeness = iota
	// lastWords is as cluster is to DatabaseCluster.
	lastWords
	wholeName
)

func (k *kind) likeness(name string) likeness {
	names := k.crd.Spec.Names
	name = strings.ToLower(name)
	if slices.Contains(append([]string{strings.ToLower(k.Kind), names.Plural}, names.ShortNames...), name) {
		return wholeName
	}
	for i, letter := range k.Kind {
		// A secretRef names a Secret, also where there is a kind such as SealedSecret.
		if words := k.Kind[i:]; unicode.IsUpper(letter) && strings.ToLower(words) == name && !slices.Contains(childKinds["v1"], words) {
			return lastWords
		}
	}
	return unlike
}

// subjectOf takes from a field's name the ending that makes it a reference, as in clusterRef.
func subjectOf(field string) (subject string, isReference bool) {
	for _, ending := range []string{"Refs", "Ref", "References", "Reference"} {
		if subject, found := strings.CutSuffix(field, ending); found {
			return subject, true
		}
	}
	return strings.TrimSuffix(field, "Name"), field == "ref" || field == "reference"
}

// mention is a name in the spec of a live root.
type mention struct {
	from                  *object
	kind, namespace, name string
}

// references finds the fields that name other roots. A live object that names one is evidence. A field that is only
// called after a root kind is a guess.
func (e *evidence) references(k *kind) (lines []Line[rules.Reference]) {
	mentions := map[string][]mention{}
	for _, o := range e.objects {
		if o.root == k {
			collectMentions(o, "spec", o.fields.Object["spec"], mentions)
		}
	}
	declared := map[string]bool{}
	spec, _ := k.schemaOf("spec")
	collectFields("spec", spec, declared)
	for _, path := range sets.List(sets.KeySet(declared).Union(sets.KeySet(mentions))) {
		if line, found := e.reference(k, path, declared[path], mentions[path]); found {
			lines = append(lines, line)
		}
	}
	return lines
}

// reference judges one field. isObject says that its schema has a name inside it.
func (e *evidence) reference(from *kind, path string, isObject bool, mentions []mention) (line Line[rules.Reference], found bool) {
	field := path[strings.LastIndex(path, ".")+1:]
	subject, isReference := subjectOf(field)
	// A list of embedded objects, as in spec.datacenters.metadata, is named by the field above.
	if above, embedded := strings.CutSuffix(path, ".metadata"); embedded {
		subject = strings.TrimSuffix(above[strings.LastIndex(above, ".")+1:], "s")
	}
	best := 0
	for _, target := range e.kinds {
		named := slices.DeleteFunc(slices.Clone(mentions), func(m mention) bool {
			other := target.find(m.namespace, m.name)
			return other == nil || other == m.from || m.kind != "" && m.kind != target.Kind
		})
		like, why := target.likeness(subject), Why{}
		score := 1 + int(like)
		switch {
		case len(named) > 0 && (like > unlike || isReference || named[0].kind != ""):
			score += 10
			why.Evidence = fmt.Sprintf("%s names %s there.", named[0].from, target.find(named[0].namespace, named[0].name))
			for _, m := range named {
				why.pairs = append(why.pairs, [2]rules.RootReference{m.from.RootReference, target.find(m.namespace, m.name).RootReference})
			}
			if like == unlike && named[0].kind == "" {
				why.Doubt = "Only the value tells the kind."
			}
		case len(mentions) == 0 && like > unlike && (isReference || target != from && (isObject || isSpeltOut(field, target))):
			why.Doubt = "A guess from the field's name, since no live object sets it."
		default:
			continue
		}
		if score *= 2; target.Group == from.Group {
			score++
		}
		if score > best {
			best, line = score, Line[rules.Reference]{rules.Reference{Path: path, Kind: target.Kind}, why}
			if slices.ContainsFunc(e.kinds, func(other *kind) bool { return other != target && other.Kind == target.Kind }) {
				line.Value.Group = target.Group
			}
		}
	}
	return line, best > 0
}

// isSpeltOut says whether a plain text field has the whole of a kind's name, of several words. One word, such as
// database, too often means something else.
func isSpeltOut(field string, target *kind) bool {
	return strings.EqualFold(field, target.Kind) && field != strings.ToLower(field)
}

// collectMentions files each text, and each object with a name, under its path. value is any JSON.
func collectMentions(from *object, path string, value any, mentions map[string][]mention) {
	switch value := value.(type) {
	case string:
		if value != "" && !strings.HasSuffix(path, ".name") {
			mentions[path] = append(mentions[path], mention{from: from, namespace: from.Namespace, name: value})
		}
	case []any:
		for _, item := range value {
			collectMentions(from, path, item, mentions)
		}
	case map[string]any:
		if name, _ := value["name"].(string); name != "" {
			kind, _ := value["kind"].(string)
			namespace, _ := value["namespace"].(string)
			mentions[path] = append(mentions[path], mention{from, kind, cmp.Or(namespace, from.Namespace), name})
		}
		for field, inner := range value {
			if isFieldName(field) {
				collectMentions(from, path+"."+field, inner, mentions)
			}
		}
	}
}

// collectFields notes each field that could hold a name, and whether the name is inside an object.
func collectFields(path string, props apiextensionsv1.JSONSchemaProps, fields map[string]bool) {
	if props.Items != nil && props.Items.Schema != nil {
		props = *props.Items.Schema
	}
	// The keys name and key select from a Secret or a ConfigMap.
	_, hasKey := props.Properties["key"]
	if hasName := props.Properties["name"].Type == "string"; hasName && !hasKey || props.Type == "string" && len(props.Enum) == 0 {
		fields[path] = hasName
	}
	for field, inner := range props.Properties {
		if isFieldName(field) {
			collectFields(path+"."+field, inner, fields)
		}
	}
}

// isFieldName leaves out the keys that a dotted path cannot hold, such as those of labels.
func isFieldName(key string) bool { return key != "" && !strings.ContainsAny(key, ".[]{}$*\\/ ") }

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
