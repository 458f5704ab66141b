package wire

import (
	"encoding/json"
	"testing"

	"pgregory.net/rapid"
)

// container generates objects and arrays whose strings are full of brackets, quotes and backslashes.
func container(depth int) *rapid.Generator[json.RawMessage] {
	text := rapid.StringOf(rapid.RuneFrom([]rune(`{}[]"\a` + "\n")))
	value := rapid.Map(text, func(text string) json.RawMessage { return quote(text) })
	if depth > 0 {
		value = rapid.OneOf(value, container(depth-1))
	}
	return rapid.OneOf(
		rapid.Map(rapid.SliceOfN(value, 0, 4), func(array []json.RawMessage) json.RawMessage { return must(json.Marshal(array)) }),
		rapid.Map(rapid.MapOfN(text, value, 0, 4), func(object map[string]json.RawMessage) json.RawMessage { return must(json.Marshal(object)) }),
	)
}

func TestContainerLength(t *testing.T) {
	containers := container(3)
	rapid.Check(t, func(t *rapid.T) {
		data := containers.Draw(t, "container")
		size := len(data)
		data = append(data, `,"}]"}]`...)
		for end := 1; end <= len(data); end++ {
			if length, complete := containerLength(data[:end]); complete != (end >= size) || complete && length != size {
				t.Fatalf("%s: got %d, %t for a container of %d bytes", data[:end], length, complete, size)
			}
		}
	})
}
