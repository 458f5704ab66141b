package wire

import "bytes"

// containerLength returns the length of the object or array that data starts with, and false if data ends first.
//
// Most of a list's bytes pass through here, so it leaves the searching to package bytes, which uses vector instructions.
// It stops only at brackets of the container's own type, and tells whether one is in a string by counting the quotes before it.
func containerLength(data []byte) (length int, complete bool) {
	opening, closing := data[0], closingOf(data[0])
	length, inString := 1, false
	for depth := 1; depth > 0; {
		n := bytes.IndexByte(data[length:], closing)
		if n < 0 {
			return 0, false
		}
		text := data[length : length+n]
		length += n + 1
		hasEscapes := bytes.IndexByte(text, '\\') >= 0
		for i := bytes.IndexByte(text, opening); i >= 0; i = bytes.IndexByte(text, opening) {
			if inString = inString != hasOddQuotes(text[:i], hasEscapes); !inString {
				depth++
			}
			text = text[i+1:]
		}
		if inString = inString != hasOddQuotes(text, hasEscapes); !inString {
			depth--
		}
	}
	return length, true
}

// closingOf relies on ASCII, where ']' is as far from '[' as '}' is from '{'.
func closingOf(opening byte) byte { return opening + ('}' - '{') }

// hasOddQuotes says whether text has an odd number of quotes that are not escaped. It must not begin inside an escape.
func hasOddQuotes(text []byte, mayHaveEscapes bool) bool {
	quotes := bytes.Count(text, []byte{'"'})
	for mayHaveEscapes {
		i := bytes.IndexByte(text, '\\')
		if i < 0 || i+1 == len(text) {
			break
		}
		if text[i+1] == '"' {
			quotes--
		}
		text = text[i+2:]
	}
	return quotes%2 == 1
}
