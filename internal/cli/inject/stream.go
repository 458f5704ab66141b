package inject

import (
	"bytes"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/cli/manifest"
)

// stream holds the documents while they are edited. Those that do not change keep their text, comments included.
type stream struct{ entries []entry }

type entry struct {
	object *unstructured.Unstructured // nil for a document of comments
	raw    []byte                     // the user's text, or nil if the object must be encoded
}

func newStream(documents []manifest.Document) *stream {
	s := &stream{}
	for _, document := range documents {
		if isPlainYAML(document) {
			kept := entry{raw: document.Raw}
			if len(document.Objects) == 1 {
				kept.object = document.Objects[0]
			}
			s.entries = append(s.entries, kept)
			continue
		}
		for _, object := range document.Objects {
			s.entries = append(s.entries, entry{object: object})
		}
	}
	return s
}

// isPlainYAML is false for JSON and for Lists, whose objects become documents of their own.
func isPlainYAML(document manifest.Document) bool {
	var top metav1.TypeMeta
	if len(document.Objects) > 1 || utilyaml.IsJSONBuffer(document.Raw) || yaml.Unmarshal(document.Raw, &top) != nil {
		return false
	}
	if len(document.Objects) == 0 {
		return top.Kind == ""
	}
	return top.Kind == document.Objects[0].GetKind()
}

func (s *stream) objects() []*unstructured.Unstructured {
	var found []*unstructured.Unstructured
	for _, e := range s.entries {
		if e.object != nil {
			found = append(found, e.object)
		}
	}
	return found
}

func (s *stream) index(object *unstructured.Unstructured) int {
	return slices.IndexFunc(s.entries, func(e entry) bool { return e.object == object })
}

// markChanged drops an object's original text, so that the object is encoded anew.
func (s *stream) markChanged(object *unstructured.Unstructured) { s.entries[s.index(object)].raw = nil }

// insertBefore puts new objects ahead of a changed one, so that they are applied first.
func (s *stream) insertBefore(changed *unstructured.Unstructured, objects []*unstructured.Unstructured) {
	s.markChanged(changed)
	for _, object := range objects {
		s.entries = slices.Insert(s.entries, s.index(changed), entry{object: object})
	}
}

func (s *stream) deleteRBAC(name string) {
	s.entries = slices.DeleteFunc(s.entries, func(e entry) bool {
		return e.object != nil && e.object.GroupVersionKind().Group == rbacv1.GroupName && e.object.GetName() == name
	})
}

func (s *stream) result(notes []string) (Result, error) {
	list := &unstructured.UnstructuredList{}
	list.SetAPIVersion("v1")
	list.SetKind("List")
	texts := make([][]byte, len(s.entries))
	for i, e := range s.entries {
		if e.object != nil {
			list.Items = append(list.Items, *e.object)
		}
		if texts[i] = e.raw; e.raw != nil {
			continue
		}
		var err error
		if texts[i], err = yaml.Marshal(e.object.Object); err != nil {
			return Result{}, err
		}
	}
	return Result{Manifests: bytes.Join(texts, []byte("---\n")), List: list, Notes: notes}, nil
}
