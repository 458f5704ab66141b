package wire

import (
	"bytes"
	"errors"
)

// Tables exist in JSON only.

var (
	errRowWithoutMetadata = errors.New("a Table row has no metadata to filter by")
	null                  = []byte("null")
)

// tableRow locates the parts of a row. A list's item is treated as a row with no cells.
type tableRow struct {
	cells  span
	object jsonObject
}

// row consumes a row, and fills in meta from its object.
func (c *cursor) row(meta *Meta) (row tableRow) {
	for more := c.open('{'); more; more = c.next('}') {
		switch c.key() {
		case "cells":
			row.cells = c.skip()
		case "object":
			row.object = c.object(meta)
		default:
			c.skip()
		}
	}
	return row
}

// onlyRow reads the Table of a get or an event, which has at most one row. It replaces meta, which holds the
// Table's own metadata, with the row's. If the row has no resourceVersion, the Table's is kept.
func onlyRow(data []byte, table jsonObject, meta *Meta) (row tableRow, err error) {
	// The API server finds a request's kind without regard to case, so it may take this "Table" for another object.
	if meta.Name != "" || len(meta.Labels) > 0 || len(meta.Owners) > 0 {
		return row, errors.New("a Table has an object's metadata")
	}
	if !table.rows.found() {
		return row, nil
	}
	resourceVersion := meta.ResourceVersion
	c := cursor{data: data, pos: table.rows.start}
	if c.open('[') {
		if row = c.row(meta); c.next(']') {
			return row, errors.New("the Table of one object has several rows")
		}
	}
	if meta.ResourceVersion == "" {
		meta.ResourceVersion = resourceVersion
	}
	return row, c.err
}

// edits returns the edits that rename a row, unless newName is empty, and that strip its object if asked.
func (r tableRow) edits(data []byte, name, newName string, strip bool) (edits []edit) {
	if newName != "" {
		edits = append(edits, edit{r.cellWith(data, name), quote(newName)})
	}
	if strip {
		return append(edits, edit{r.object.span, null})
	}
	if newName != "" {
		edits = append(edits, edit{r.object.name, quote(newName)})
	}
	return edits
}

// cellWith finds the first cell that holds a text.
func (r tableRow) cellWith(data []byte, text string) span {
	quoted := quote(text)
	c := cursor{data: data[:r.cells.end], pos: r.cells.start}
	for more := c.open('['); more; more = c.next(']') {
		if cell := c.skip(); bytes.Equal(cell.of(data), quoted) {
			return cell
		}
	}
	return span{}
}

// appendBookmarkRows gives a bookmark the one row that the API server makes of an empty object.
// Clients index the cells by column, so there are as many as in the sample.
func appendBookmarkRows(dst, sample []byte, row tableRow, resourceVersion string) []byte {
	dst = append(dst, `,"columnDefinitions":null,"rows":[`...)
	if !row.object.hasMetadata {
		return append(dst, ']')
	}
	dst = append(dst, `{"cells":[`...)
	c := cursor{data: sample[:row.cells.end], pos: row.cells.start}
	for more := c.open('['); more; {
		if c.peek() == '"' {
			dst = append(dst, `""`...)
		} else {
			dst = append(dst, null...)
		}
		c.skip()
		if more = c.next(']'); more {
			dst = append(dst, ',')
		}
	}
	dst = appendBookmarkMembers(append(dst, `],"object":{`...), row.object.typeMeta, resourceVersion)
	return append(dst, "}}]"...)
}

// Columns makes sure that a client's watch of Tables gets the columnDefinitions. The API server sends them with
// the first event only, which may be hidden from the client. Objects that are not Tables pass through at no cost.
type Columns struct {
	// StripRowObjects removes the object from each row, as includeObject=None would.
	StripRowObjects bool

	definitions []byte
	sent        bool
}

// Note remembers the columns of an upstream event, whether or not it is delivered.
func (c *Columns) Note(object []byte) {
	if c.definitions != nil {
		return
	}
	if columns, _ := findColumns(object); columns.found() && !bytes.Equal(columns.of(object), null) {
		c.definitions = bytes.Clone(columns.of(object))
	}
}

// Apply returns an event's object as the client should get it: the first Table has the columns, and later ones do not.
func (c *Columns) Apply(object []byte) []byte {
	columns, rows := findColumns(object)
	if !columns.found() {
		return object
	}
	c.Note(object)
	definitions := null
	if !c.sent && c.definitions != nil {
		definitions, c.sent = c.definitions, true
	}
	var stripped span
	if c.StripRowObjects {
		var meta Meta
		// The bookmark that ends the initial events keeps its object, which has the annotation that says so.
		if row, err := onlyRow(object, jsonObject{rows: rows}, &meta); err == nil && !meta.InitialEventsEnd {
			stripped = row.object.span
		}
	}
	if !stripped.found() && bytes.Equal(columns.of(object), definitions) {
		return object
	}
	return appendEdited(nil, object, edit{columns, definitions}, edit{stripped, null})
}

// findColumns locates a Table's columnDefinitions and rows. For any other object it returns zero spans, usually after the first members.
func findColumns(object []byte) (columns, rows span) {
	if !bytes.HasPrefix(object, []byte{'{'}) {
		return span{}, span{}
	}
	var of typeMeta
	c := cursor{data: object}
	for more := c.open('{'); more; more = c.next('}') {
		switch c.key() {
		case "kind":
			of.kind = c.text()
		case "apiVersion":
			of.apiVersion = c.text()
		case "columnDefinitions":
			columns = c.skip()
		case "rows":
			rows = c.skip()
		default:
			c.skip()
		}
		if of.apiVersion != "" && !isMetaAPI(of.apiVersion) {
			break
		}
	}
	if c.err != nil || !of.isTable() {
		return span{}, span{}
	}
	return columns, rows
}
