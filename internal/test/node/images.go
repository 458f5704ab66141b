package node

import (
	"archive/tar"
	"bytes"
	"context"
	_ "crypto/sha256" // The algorithm of digest.FromBytes.
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"shardgate.dev/shardgate/internal/test/binaries"
)

// The image that ImportShardgate provides.
const (
	ShardgateRepository = "example.com/shardgate"
	ShardgateTag        = "dev"
	ShardgateImage      = ShardgateRepository + ":" + ShardgateTag
)

// ImportShardgate runs `make image` and imports the result. Only the compiler's and the linker's flags differ from
// a release's, so that the build can use the packages that are already compiled.
func (n *Node) ImportShardgate(ctx context.Context) error {
	root, err := binaries.Root()
	if err != nil {
		return err
	}
	dist := n.file("dist")
	if err := run(ctx, nil, "make", "-C", root, "image", "DIST="+dist, "VERSION="+ShardgateTag, "PLATFORMS=linux/"+runtime.GOARCH,
		"RELEASE_ENV=", "RELEASE_FLAGS=", "RELEASE_LDFLAGS="+binaries.StaticLinkerFlags); err != nil {
		return err
	}
	return n.ctrImport(ctx, nil, "--base-name="+ShardgateRepository, filepath.Join(dist, "shardgate-image.tar"))
}

// ImportPause provides an image whose program does nothing until it is stopped.
func (n *Node) ImportPause(ctx context.Context, name string) error {
	pause, err := binaries.Static("internal/test/node/pause")
	if err != nil {
		return err
	}
	return n.ImportProgram(ctx, name, pause)
}

// ImportProgram provides an image that holds one static program, in its root folder, and runs it with the
// given arguments before the container's own. The name includes a registry's host and a tag.
func (n *Node) ImportProgram(ctx context.Context, name, program string, args ...string) error {
	content, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	layer, err := tarOf(map[string][]byte{filepath.Base(program): content})
	if err != nil {
		return err
	}
	config, err := json.Marshal(oci.Image{
		Platform: oci.Platform{OS: "linux", Architecture: runtime.GOARCH},
		RootFS:   oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
		Config:   oci.ImageConfig{User: "65532:65532", Entrypoint: append([]string{"/" + filepath.Base(program)}, args...)},
	})
	if err != nil {
		return err
	}
	// This is the format of `docker save`, which needs less than an OCI layout does.
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, name)
	archive, err := tarOf(map[string][]byte{"manifest.json": manifest, "config.json": config, "layer.tar": layer})
	if err != nil {
		return err
	}
	return n.ctrImport(ctx, bytes.NewReader(archive), "-")
}

// Ctr returns the start of a command line for containerd's client, which sees the kubelet's images and containers.
func (n *Node) Ctr() []string {
	return []string{n.file("bin/ctr"), "--address=" + n.file("containerd.sock"), "--namespace=k8s.io", "--connect-timeout=1m"}
}

func (n *Node) ctrImport(ctx context.Context, stdin io.Reader, args ...string) error {
	return run(ctx, stdin, append(append(n.Ctr(), "images", "import"), args...)...)
}

func tarOf(files map[string][]byte) ([]byte, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for name, content := range files {
		headerErr := writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))})
		if _, err := writer.Write(content); headerErr != nil || err != nil {
			return nil, errors.Join(headerErr, err)
		}
	}
	err := writer.Close()
	return archive.Bytes(), err
}

func run(ctx context.Context, stdin io.Reader, command ...string) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin = stdin
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, output)
	}
	return nil
}
