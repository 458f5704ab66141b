package report

import "golang.org/x/net/html"

// The page is built as a tree, so that no text can become markup. A template would do that too, but its
// package makes the linker keep every exported method, and the same binary runs as each operator's sidecar.

// element returns a node with a class, which may be empty. It skips children that are nil.
func element(tag, class string, children ...*html.Node) *html.Node {
	node := &html.Node{Type: html.ElementNode, Data: tag}
	if class != "" {
		with(node, "class", class)
	}
	for _, child := range children {
		if child != nil {
			node.AppendChild(child)
		}
	}
	return node
}

// leaf returns an element that holds a text, or nil if the text is empty.
func leaf(tag, class, text string) *html.Node {
	if text == "" {
		return nil
	}
	return element(tag, class, plain(text))
}

func plain(text string) *html.Node { return &html.Node{Type: html.TextNode, Data: text} }

// with adds attributes, which are given as names and values in turn.
func with(node *html.Node, pairs ...string) *html.Node {
	for i := 0; i < len(pairs); i += 2 {
		node.Attr = append(node.Attr, html.Attribute{Key: pairs[i], Val: pairs[i+1]})
	}
	return node
}

// each returns an element with a child for each item, or nil if there are none.
func each[T any](tag, class string, items []T, build func(T) *html.Node) *html.Node {
	if len(items) == 0 {
		return nil
	}
	node := element(tag, class)
	for _, item := range items {
		node.AppendChild(build(item))
	}
	return node
}
