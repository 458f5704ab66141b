// Release packs built binaries for `make image` and `make dist`. It needs no daemon and no registry,
// and the same input gives the same bytes.
//
//	release image|dist DIR VERSION OS/ARCH...
//
// DIR has a binary shardgate-OS-ARCH for each platform, and receives the output.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

type release struct {
	dir, version string
	platforms    []oci.Platform
}

func binaryName(platform oci.Platform) string {
	return "shardgate-" + platform.OS + "-" + platform.Architecture
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 4 || args[0] != "image" && args[0] != "dist" {
		return errors.New("usage: release image|dist DIR VERSION OS/ARCH")
	}
	r := release{dir: args[1], version: args[2]}
	for _, platform := range args[3:] {
		system, architecture, _ := strings.Cut(platform, "/")
		r.platforms = append(r.platforms, oci.Platform{OS: system, Architecture: architecture})
	}
	if args[0] == "image" {
		return r.writeImage()
	}
	return r.writeDist("deploy/chart")
}

// tag is the version as an image's tag, which cannot have semver's plus sign.
func (r release) tag() string { return strings.ReplaceAll(r.version, "+", "_") }
