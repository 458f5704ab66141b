package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/bits"
	"unicode/utf8"
)

// cursor walks JSON. What it skips, it checks for balance only: that is several times cheaper than
// validating it, and the client's decoder sees those bytes anyway. After an error every method does
// nothing and every loop ends. Objects and arrays are read as
//
//	for more := c.open('{'); more; more = c.next('}') { key := c.key(); /* consume the value */ }
type cursor struct {
	data []byte
	pos  int
	err  error
	// inWatch makes skip use nesting, which is slower than containerLength. A watch waits for the end of
	// an event with nesting, since that can resume, and the two searches can disagree about malformed JSON.
	inWatch bool
}

// span is the location of a value in the data. The zero span means that there is no such value.
type span struct{ start, end int }

func (s span) found() bool { return s.end > 0 }

func (s span) of(data []byte) []byte { return data[s.start:s.end] }

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.data = c.data[:c.pos]
}

func (c *cursor) check(err error) {
	if err != nil {
		c.fail(err)
	}
}

func (c *cursor) want(what string) {
	if c.err == nil {
		c.fail(fmt.Errorf("malformed JSON: want %s at offset %d", what, c.pos))
	}
}

func isSpace(b byte) bool { return b == ' ' || b == '\n' || b == '\r' || b == '\t' }

// peek moves to the next token and returns its first byte.
func (c *cursor) peek() byte {
	for ; c.pos < len(c.data); c.pos++ {
		if b := c.data[c.pos]; b > ' ' || !isSpace(b) {
			return b
		}
	}
	c.fail(errShort)
	return 0
}

// null consumes the next value if it is null.
func (c *cursor) null() bool {
	if c.peek() != 'n' {
		return false
	}
	if value := c.skip(); c.err == nil && string(value.of(c.data)) != "null" {
		c.want("null")
	}
	return true
}

// open enters an object or an array, and says whether there is anything in it. Null counts as empty.
func (c *cursor) open(bracket byte) bool {
	if c.peek() != bracket {
		if !c.null() {
			c.want(string(bracket))
		}
		return false
	}
	c.pos++
	if c.peek() == closingOf(bracket) {
		c.pos++
		return false
	}
	return c.err == nil
}

// next moves on from a member or an element, and says whether another follows.
func (c *cursor) next(closing byte) bool {
	b := c.peek()
	if b != ',' && b != closing {
		c.want(", or " + string(closing))
		return false
	}
	c.pos++
	return b == ','
}

func (c *cursor) key() string {
	key := c.quoted()
	if c.peek() != ':' {
		c.want(":")
		return ""
	}
	c.pos++
	return key
}

// text reads a string. Null counts as empty.
func (c *cursor) text() string {
	if c.null() {
		return ""
	}
	return c.quoted()
}

func (c *cursor) quoted() string {
	if c.peek() != '"' {
		c.want("a string")
		return ""
	}
	rest := c.data[c.pos+1:]
	for i, b := range rest {
		if b == '"' {
			c.pos += i + 2
			return alias(rest[:i])
		}
		if b == '\\' || b >= utf8.RuneSelf {
			break
		}
	}
	return c.unescaped()
}

// unescaped uses encoding/json for a string with escapes or non-ASCII bytes, which no valid name or label has.
func (c *cursor) unescaped() string {
	value := c.skip()
	if c.err != nil {
		return ""
	}
	var text string
	if json.Unmarshal(value.of(c.data), &text) != nil {
		c.want("a valid string")
	}
	return text
}

// skip consumes any value.
func (c *cursor) skip() span {
	first, start := c.peek(), c.pos
	if (first == '{' || first == '[') && !c.inWatch {
		length, complete := containerLength(c.data[start:])
		if !complete {
			c.fail(errShort)
			return span{}
		}
		c.pos += length
		return span{start, c.pos}
	}
	if first == '"' || first == '{' || first == '[' {
		value := nesting{pos: start}
		if !value.advance(c.data) {
			c.fail(errShort)
			return span{}
		}
		c.pos = value.pos
		return span{start, c.pos}
	}
	for ; c.pos < len(c.data); c.pos++ {
		if b := c.data[c.pos]; b == ',' || b == '}' || b == ']' || b == '"' || b == '{' || b == '[' || isSpace(b) {
			if c.pos == start {
				c.want("a value")
				return span{}
			}
			return span{start, c.pos}
		}
	}
	c.fail(errShort)
	return span{}
}

// nesting is the state of a search for the end of a string, an object or an array.
type nesting struct {
	pos, depth int
	inString   bool
}

// advance moves to the end of the value and returns true. If the data ends first, it stops there and returns false.
func (n *nesting) advance(data []byte) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	pos, depth := n.pos, n.depth
	for inString := n.inString; ; inString = false {
		for !inString {
			if pos >= len(data) {
				*n = nesting{pos, depth, false}
				return false
			}
			b := data[pos]
			pos++
			switch b {
			case '"':
				inString = true
			case '{', '[':
				depth++
			case '}', ']':
				if depth--; depth <= 0 {
					n.pos = pos
					return true
				}
			}
		}
		for {
			// Most bytes are in strings: look for a quote or a backslash eight at a time.
			if pos+8 <= len(data) {
				word := binary.LittleEndian.Uint64(data[pos : pos+8])
				quotes, slashes := word^(ones*'"'), word^(ones*'\\')
				found := ((quotes-ones)&^quotes | (slashes-ones)&^slashes) & highs
				if found == 0 {
					pos += 8
					continue
				}
				pos += bits.TrailingZeros64(found) >> 3
			} else if pos >= len(data) {
				*n = nesting{pos, depth, true}
				return false
			}
			b := data[pos]
			pos++
			if b == '"' {
				break
			}
			if b == '\\' {
				pos++
			}
		}
		if depth == 0 {
			n.pos = pos
			return true
		}
	}
}
