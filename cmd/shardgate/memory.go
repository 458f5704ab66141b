package main

import (
	"io/fs"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
)

// limitMemory makes Go collect garbage more often as the process nears its container's memory limit.
// Left alone, the heap grows to twice what is live, and the kernel kills a process that would have fitted.
func limitMemory() {
	if limit, found := containerMemory(os.DirFS("/sys/fs/cgroup")); found && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit / 10 * 9) // The rest is for the pages of the binary, and the buffers of sockets.
	}
}

// containerMemory reads the limit of cgroup v2 or v1. In a container, the top of the hierarchy is the container's own cgroup.
func containerMemory(cgroup fs.FS) (bytes int64, found bool) {
	for _, name := range []string{"memory.max", "memory/memory.limit_in_bytes"} {
		if content, err := fs.ReadFile(cgroup, name); err == nil {
			bytes, err = strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
			return bytes, err == nil // Without a limit, v2 says "max", and v1 gives a number that is never reached.
		}
	}
	return 0, false
}
