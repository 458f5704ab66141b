package main

import (
	"testing"
	"testing/fstest"
)

func TestContainerMemory(t *testing.T) {
	for _, test := range []struct {
		file, content string
		want          int64
	}{
		{"memory.max", "536870912\n", 512 << 20},
		{"memory.max", "max\n", 0},
		{"memory/memory.limit_in_bytes", "134217728\n", 128 << 20},
		{"cpu.max", "100000 100000\n", 0},
	} {
		got, found := containerMemory(fstest.MapFS{test.file: {Data: []byte(test.content)}})
		if got != test.want || found != (test.want > 0) {
			t.Errorf("%s with %q: got %d, %t, want %d", test.file, test.content, got, found, test.want)
		}
	}
}
