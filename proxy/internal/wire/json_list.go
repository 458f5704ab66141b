package wire

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

// flushSize leaves room in a chunk for one more item of an ordinary size, so that a flush is one write.
const flushSize = chunkSize * 3 / 4

var comma = []byte{','}

// jsonList holds the state of one call of FilterList.
type jsonList struct {
	dst     io.Writer
	in      window
	out     spool
	keep    func(*Meta) (bool, error)
	options ListOptions

	cursor  cursor
	meta    Meta
	scratch []byte
}

func (jsonCodec) FilterList(dst io.Writer, src io.Reader, keep func(*Meta) (bool, error), options ListOptions) (ListMeta, error) {
	list := &jsonList{dst: dst, in: window{src: src}, keep: keep, options: options}
	defer list.in.release()
	defer list.out.release()
	listMeta, err := list.filter()
	if err != nil {
		return ListMeta{}, fmt.Errorf("filtering a JSON list: %w", err)
	}
	return listMeta, nil
}

// take consumes and returns the input that scan moves over. If the data runs out, it reads more and runs scan again.
func (l *jsonList) take(scan func(c *cursor)) ([]byte, error) {
	return l.in.take(func(data []byte) (int, error) {
		l.cursor = cursor{data: data}
		scan(&l.cursor)
		return l.cursor.pos, l.cursor.err
	})
}

// copyThrough is like take, and copies that input to the output unchanged.
func (l *jsonList) copyThrough(scan func(c *cursor)) error {
	data, err := l.take(scan)
	if l.out.add(data); l.out.size > 2*MaxObject {
		return errObjectTooLarge
	}
	return err
}

// filter copies the list's members in the order they come, because a custom resource's list has its metadata after its items.
func (l *jsonList) filter() (listMeta ListMeta, err error) {
	var more, isList bool
	err = l.copyThrough(func(c *cursor) { more = c.open('{') })
	for more && err == nil {
		var key string
		if err = l.copyThrough(func(c *cursor) { key = c.key() }); err != nil {
			break
		}
		switch key {
		case "items", "rows":
			isList = true
			err = l.filterItems(key == "rows")
		case "metadata":
			listMeta, err = l.copyListMeta()
		case "kind":
			err = l.copyThrough(func(c *cursor) {
				of := typeMeta{kind: c.text()}
				isList = of.isList() || isList
				l.options.items.noteType(of)
			})
		case "apiVersion":
			err = l.copyThrough(func(c *cursor) { l.options.items.noteType(typeMeta{apiVersion: c.text()}) })
		default:
			err = l.copyThrough(func(c *cursor) { c.skip() })
		}
		if err == nil {
			err = l.copyThrough(func(c *cursor) { more = c.next('}') })
		}
	}
	if err != nil {
		return listMeta, err
	}
	if !isList {
		return listMeta, errNotAList
	}
	return listMeta, l.finish()
}

// finish reads to the end, which verifies a gzip checksum and frees the connection, before it completes the list.
func (l *jsonList) finish() error {
	for {
		atEnd, err := l.in.atEnd()
		if err != nil {
			return err
		}
		if atEnd {
			return l.out.flush(l.dst)
		}
		err = l.copyThrough(func(c *cursor) {
			if c.pos = leadingSpace(c.data); c.pos == 0 {
				c.want("the end of the list")
			}
		})
		if err != nil {
			return err
		}
	}
}

func (l *jsonList) copyListMeta() (listMeta ListMeta, err error) {
	var count span
	data, err := l.take(func(c *cursor) {
		previousEnd := 0
		for more := c.open('{'); more; {
			start := c.pos
			key := c.key()
			switch key {
			case "resourceVersion":
				listMeta.ResourceVersion = strings.Clone(c.text())
			case "continue":
				listMeta.Continue = strings.Clone(c.text())
			default:
				c.skip()
			}
			end := c.pos
			more = c.next('}')
			// remainingItemCount is removed with the comma before it or, if it is the first member, with any comma after it.
			switch {
			case key != "remainingItemCount":
			case previousEnd > 0:
				count = span{previousEnd, end}
			case more:
				count = span{start, c.pos}
			default:
				count = span{start, end}
			}
			previousEnd = end
		}
	})
	if err != nil {
		return listMeta, err
	}
	l.scratch = appendEdited(l.scratch[:0], data, edit{span: count})
	l.out.add(l.scratch)
	return listMeta, nil
}

func (l *jsonList) filterItems(areRows bool) error {
	var more bool
	opening, err := l.take(func(c *cursor) {
		if more = c.open('['); more {
			c.pos = bytes.IndexByte(c.data, '[') + 1 // The indentation before an item is kept or dropped with that item.
		}
	})
	if err != nil {
		return err
	}
	var separator []byte
	if len(l.options.Extra) > 0 && !areRows {
		// The opening is written anew, because that of an empty list is all of [] or null.
		opening, separator = append([]byte{'['}, bytes.Join(l.options.Extra, comma)...), comma
		if !more {
			opening = append(opening, ']')
		}
	}
	if l.out.add(opening); l.out.size > 2*MaxObject {
		return errObjectTooLarge
	}
	for more {
		var row tableRow
		var end int
		data, err := l.take(func(c *cursor) {
			if areRows {
				row = c.row(&l.meta)
			} else {
				row.object = c.object(&l.meta)
			}
			end = c.pos
			more = c.next(']')
		})
		if err != nil {
			return err
		}
		if areRows && !row.object.hasMetadata {
			return errRowWithoutMetadata
		}
		if err := l.options.items.noteItem(data[row.object.start:row.object.end], &l.meta, row.object.kind != ""); err != nil {
			return err
		}
		kept, err := l.keep(&l.meta)
		if err != nil {
			return err
		}
		if kept {
			l.out.add(separator)
			separator = comma
			if err := l.addItem(data[:end], row, areRows); err != nil {
				return err
			}
		}
		if !more {
			l.out.add(data[end:])
		}
	}
	return nil
}

func (l *jsonList) addItem(item []byte, row tableRow, isRow bool) error {
	name := l.options.newName(&l.meta)
	if strip := isRow && l.options.StripRowObjects; strip || name != "" {
		l.scratch = appendEdited(l.scratch[:0], item, row.edits(item, l.meta.Name, name, strip)...)
		item = l.scratch
	}
	if l.out.add(item); l.out.size < flushSize {
		return nil
	}
	return l.out.flush(l.dst)
}

func leadingSpace(data []byte) int {
	if len(data) > 0 && !isSpace(data[0]) {
		return 0
	}
	return len(data) - len(bytes.TrimLeft(data, " \n\r\t"))
}
