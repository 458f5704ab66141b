// Package manifest reads files of Kubernetes objects in the forms that users keep them in: YAML or JSON, with Lists,
// comments, byte-order marks and any line ends. Start at Read.
package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// MaxSize is the most bytes that are read from one file.
const MaxSize = 64 << 20

// Document is the text between two separators.
type Document struct {
	// Source names the file and the document's place in it, for messages.
	Source string
	// Raw is the text in UTF-8 with LF line ends, comments included and separators left out.
	Raw []byte
	// Objects is empty for a document of comments alone. A List is replaced by its items.
	Objects []*unstructured.Unstructured
}

// ReadFile reads the named file, or stdin if the name is "-".
func ReadFile(name string, stdin io.Reader) ([]Document, error) {
	if name == "-" {
		return Read("standard input", stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return Read(name, file)
}

// ReadObjects is ReadFile for a caller that needs only the objects.
func ReadObjects(name string, stdin io.Reader) ([]*unstructured.Unstructured, error) {
	documents, err := ReadFile(name, stdin)
	var objects []*unstructured.Unstructured
	for _, document := range documents {
		objects = append(objects, document.Objects...)
	}
	return objects, err
}

// Read splits YAML or JSON into documents, and leaves out the blank ones.
func Read(name string, input io.Reader) ([]Document, error) {
	limited := &io.LimitedReader{R: input, N: MaxSize + 1}
	text, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	if limited.N == 0 {
		return nil, fmt.Errorf("%s is larger than %d MiB: split it", name, MaxSize>>20)
	}

	var documents []Document
	// In YAML a lone CR ends a line too. The reader does not know that, and would lose every document after the first.
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
	reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(lines)))
	for {
		raw, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
		// The reader returns a separator as part of the document if nothing comes before it.
		if bytes.HasPrefix(raw, []byte("---")) {
			_, raw, _ = bytes.Cut(raw, []byte("\n"))
		}
		if len(bytes.TrimSpace(raw)) == 0 {
			continue
		}
		document := Document{Source: fmt.Sprintf("%s, document %d", name, len(documents)+1), Raw: raw}
		if document.Objects, err = parse(raw); err != nil {
			return nil, fmt.Errorf("%s: %w", document.Source, err)
		}
		documents = append(documents, document)
	}
}

func parse(raw []byte) ([]*unstructured.Unstructured, error) {
	if !utilyaml.IsJSONBuffer(raw) {
		// The conversion is strict because repeated keys usually mean two documents with no separator.
		encoded, err := yaml.YAMLToJSONStrict(raw)
		if err != nil {
			return nil, err
		}
		raw = encoded
	}
	var objects []*unstructured.Unstructured
	for decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(raw), len(raw)); ; {
		var encoded json.RawMessage
		if err := decoder.Decode(&encoded); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(encoded) == 0 || string(encoded) == "null" {
			continue
		}
		object := &unstructured.Unstructured{}
		if err := utiljson.Unmarshal(encoded, &object.Object); err != nil {
			return nil, errors.New("not a Kubernetes object: expected a mapping with apiVersion and kind")
		}
		found, err := flatten(object)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
}

func flatten(object *unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	if object.GetKind() == "" || object.GetAPIVersion() == "" {
		return nil, errors.New("not a Kubernetes object: apiVersion or kind is missing")
	}
	if !strings.HasSuffix(object.GetKind(), "List") || !object.IsList() {
		return []*unstructured.Unstructured{object}, nil
	}
	var objects []*unstructured.Unstructured
	err := object.EachListItem(func(item runtime.Object) error {
		found, err := flatten(&unstructured.Unstructured{Object: item.(runtime.Unstructured).UnstructuredContent()})
		objects = append(objects, found...)
		return err
	})
	return objects, err
}

// Decode fills a typed object. An unknown field is an error that names it.
func Decode(object *unstructured.Unstructured, into runtime.Object) error {
	encoded, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	unknown, err := strictjson.UnmarshalStrict(encoded, into)
	if err = errors.Join(append(unknown, err)...); err != nil {
		return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return nil
}
