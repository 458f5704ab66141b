package learn

import (
	"encoding/json"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"shardgate.dev/shardgate/rules"
)

// Write prints a ShardRules with one shard, and with the evidence and the doubts as comments.
func (d *Description) Write(out io.Writer, name string) error {
	var roots []*yaml.Node
	for _, root := range d.Roots {
		entry := nodeOf(root.Kind.Value)
		entry.Style, entry.HeadComment = 0, root.Kind.comment()
		addLines(entry, "childLabels", root.ChildLabels)
		addLines(entry, "references", root.References)
		if root.Healthy.Value != "" {
			add(entry, "healthy", nodeOf(root.Healthy.Value)).HeadComment = root.Healthy.comment()
		} else {
			entry.HeadComment += "\n" + root.Healthy.comment()
		}
		roots = append(roots, entry)
	}
	spec := &yaml.Node{Kind: yaml.MappingNode}
	add(spec, "shards", nodeOf([]rules.Shard{{Name: "stable", KeepLeases: true}}))
	add(spec, "defaultShard", nodeOf("stable"))
	add(spec, "roots", &yaml.Node{Kind: yaml.SequenceNode, Content: roots})
	addLines(spec, "owners", d.Owners)
	addLines(spec, "leases", d.Leases)

	document := &yaml.Node{Kind: yaml.MappingNode, HeadComment: "Try this with `shardgate verify` before you move a unit."}
	for _, doubt := range d.Doubts {
		document.HeadComment += "\n" + Why{Doubt: doubt}.comment()
	}
	add(document, "apiVersion", nodeOf(rules.GroupVersion.String()))
	add(document, "kind", nodeOf("ShardRules"))
	add(document, "metadata", nodeOf(map[string]string{"name": name}))
	add(document, "spec", spec)
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(document); err != nil {
		return err
	}
	return encoder.Close()
}

func (w Why) comment() string {
	if w.Doubt == "" {
		return w.Evidence
	}
	return strings.TrimPrefix(w.Evidence+"\nDOUBT: "+w.Doubt, "\n")
}

// add adds a field to a mapping, and returns its key.
func add(mapping *yaml.Node, name string, value *yaml.Node) *yaml.Node {
	key := nodeOf(name)
	mapping.Content = append(mapping.Content, key, value)
	return key
}

func addLines[T any](mapping *yaml.Node, name string, lines []Line[T]) {
	if len(lines) == 0 {
		return
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, line := range lines {
		item := nodeOf(line.Value)
		item.HeadComment = line.comment()
		list.Content = append(list.Content, item)
	}
	add(mapping, name, list)
}

// nodeOf returns a value on one line, with the field names that it has in JSON.
func nodeOf[T any](value T) *yaml.Node {
	var document yaml.Node
	encoded, _ := json.Marshal(value) // The values are texts, and structs of texts.
	_ = yaml.Unmarshal(encoded, &document)
	unquote(&document)
	return document.Content[0]
}

// unquote drops the quotes that JSON needs, except where YAML 1.1, which Kubernetes reads, would see a boolean.
func unquote(node *yaml.Node) {
	if node.Kind == yaml.ScalarNode && node.Tag == "!!str" {
		_ = node.Encode(node.Value)
	}
	for _, inner := range node.Content {
		unquote(inner)
	}
}
