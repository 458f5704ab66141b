package main

import (
	"io"
	"os"

	"shardgate.dev/shardgate/internal/test/harness"
)

// unpackBinary replaces Shardgate's binary with a copy that is written 32 KiB at a time, as a container runtime unpacks it.
// The linker leaves the file in large folios of the page cache. Recent kernels map each of those whole,
// which would add about 9 MB to the resident memory of every process.
func unpackBinary(t harness.T) {
	path := harness.Build(t, "cmd/shardgate")
	linked, err := os.Open(path)
	harness.Check(t, err)
	defer linked.Close()
	unpacked, err := os.OpenFile(path+".unpacked", os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o700)
	harness.Check(t, err)
	_, err = io.Copy(unpacked, struct{ io.Reader }{linked}) // The wrapper keeps the kernel from copying the file in its own way.
	harness.Check(t, err)
	harness.Check(t, unpacked.Close())
	harness.Check(t, os.Rename(unpacked.Name(), path))
}
