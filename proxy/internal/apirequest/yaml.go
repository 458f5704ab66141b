package apirequest

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// A YAML parser allocates some hundred bytes for each value, however short its text is. So the values are limited too.
const (
	maxYAMLMarks  = 64_000
	maxYAMLValues = 2 * maxYAMLMarks
	// A document of up to smallYAML bytes is parsed without waiting for others. A leader lease is always that small.
	smallYAML = 4 << 10
)

var errExpandsTooFar = TooLarge(fmt.Sprintf("the limit for YAML is %d MiB and %d values, as JSON and with its aliases expanded", MaxBody>>20, maxYAMLValues))

// parsingYAML lets only one costly document be parsed at a time, which bounds the memory that parsing takes.
var parsingYAML sync.Mutex

func yamlToJSON(body []byte) ([]byte, error) {
	// Most clients send JSON even for an apply. JSON with duplicate keys does not count as valid here,
	// because a YAML parser resolves them differently, and the API server will read this body as YAML.
	if jsontext.Value(body).IsValid() {
		return body, nil
	}
	if countMarks(body) > maxYAMLMarks {
		return nil, TooLarge(fmt.Sprintf("the limit for YAML is about %d keys and list items: send JSON", maxYAMLMarks))
	}
	if sizeAsJSON(body) > MaxBody {
		return nil, errExpandsTooFar
	}
	// Only aliases and tags, such as !!binary, can make a value much larger than its text.
	mayExpand := bytes.ContainsRune(body, '&') && bytes.ContainsRune(body, '*') || bytes.ContainsRune(body, '!')
	if mayExpand || len(body) > smallYAML {
		parsingYAML.Lock()
		defer parsingYAML.Unlock()
	}
	if mayExpand {
		if err := checkExpansion(body); err != nil {
			return nil, err
		}
	}
	converted, err := yaml.YAMLToJSON(body)
	return converted, UnreadableBody(err)
}

// countMarks counts the characters that can begin a key or a list item. It does not parse, so those in strings count too.
func countMarks(body []byte) (marks int) {
	for i, c := range body {
		switch c {
		case ':', ',', '?', '[', '{':
			marks++
		case '-':
			if i+1 == len(body) || body[i+1] <= ' ' || body[i+1] > '~' {
				marks++
			}
		}
	}
	return marks
}

const escapeSize = len(`\u003c`)

// sizeAsJSON estimates what text grows to when the conversion escapes it.
func sizeAsJSON[Text string | []byte](text Text) int {
	size := len(text)
	for i := range len(text) {
		if c := text[i]; c == '<' || c == '>' || c == '&' || c == '\\' || c < '\t' {
			size += escapeSize - 1
		}
	}
	return size
}

// checkExpansion refuses a document that its aliases would take past the limits. It expands nothing.
func checkExpansion(body []byte) error {
	var document yamlv3.Node
	if err := yamlv3.Unmarshal(body, &document); err != nil {
		return UnreadableBody(err)
	}
	// The walk ends at either limit, so it is short even for an alias that contains itself.
	size, values := 0, 0
	for pending := []*yamlv3.Node{&document}; len(pending) > 0; {
		node := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; node.Alias != nil {
			node = node.Alias
		}
		size, values = size+sizeAsJSON(node.Value), values+len(node.Content)
		if node.Tag == "!!binary" {
			size += (escapeSize - 1) * len(node.Value)
		}
		if size > MaxBody || values > maxYAMLValues {
			return errExpandsTooFar
		}
		pending = append(pending, node.Content...)
	}
	return nil
}
