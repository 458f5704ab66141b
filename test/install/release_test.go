package install_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
	"shardgate.dev/shardgate/rules"
)

const releaseVersion = "v1.2.3"

// ownBuildFlags repeats how this test was built. A release's own flags would compile all of Kubernetes again.
func ownBuildFlags() string {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return "-race"
	}
	return "-race=false"
}

func TestReleasedBinariesDoTheMainJob(t *testing.T) {
	t.Parallel()
	needPrograms(t, "make", "tar", "git")
	if runtime.GOOS != "linux" {
		testenv.Lacks(t, "the image's binary runs only on Linux")
	}
	c := harness.NewCluster(t, controlplane.Options{})
	dist := t.TempDir()
	command{dir: checkout}.run(t, "make", "image", "dist", "DIST="+dist, "VERSION="+releaseVersion,
		"PLATFORMS=linux/"+runtime.GOARCH, "RELEASE_ENV=", "RELEASE_FLAGS="+ownBuildFlags())

	t.Run("image", func(t *testing.T) {
		binary := unpackImage(t, filepath.Join(dist, "shardgate-image.tar"))
		if version := (command{}).run(t, binary, "version"); !strings.Contains(version, releaseVersion) {
			t.Errorf("the version is %q", version)
		}
		doMainJob(t, c, binary)
	})
	t.Run("go install", func(t *testing.T) {
		root, err := filepath.Abs(checkout)
		harness.Check(t, err)
		if _, err := os.Stat(filepath.Join(root, ".git")); err != nil {
			testenv.Lacks(t, "the checkout is not a git repository")
		}
		clone, bin := t.TempDir(), t.TempDir()
		command{}.run(t, "git", "clone", "--quiet", "--depth=1", "file://"+root, clone)
		command{dir: clone, env: []string{"GOBIN=" + bin}}.run(t, "go", "install", ownBuildFlags(), "-ldflags=-s -w", "./cmd/shardgate")
		harness.Check(t, os.RemoveAll(clone))
		doMainJob(t, c, filepath.Join(bin, "shardgate"))
	})
	t.Run("dist", func(t *testing.T) {
		needPrograms(t, "sha256sum", "helm")
		if checked := (command{dir: dist}).run(t, "sha256sum", "--check", "SHA256SUMS"); strings.Count(checked, "OK") != 2 {
			t.Errorf("want a binary and a chart, got:\n%s", checked)
		}
		rendered := isolatedHelm(t, os.DevNull).run(t, "helm", "template", filepath.Join(dist, "shardgate-1.2.3.tgz"), "--set", "presets={eck}")
		if !strings.Contains(rendered, `image: "shardgate:`+releaseVersion+`"`) {
			t.Error("the chart does not name the release's image")
		}
	})
}

// unpackImage checks an archive as a runtime would, and returns its entrypoint.
func unpackImage(t *testing.T, archive string) string {
	t.Helper()
	layout, rootFS := t.TempDir(), t.TempDir()
	command{dir: layout}.run(t, "tar", "-xf", archive)
	blob := func(d oci.Descriptor) string {
		path := filepath.Join(layout, oci.ImageBlobsDir, d.Digest.Algorithm().String(), d.Digest.Encoded())
		if content := readFile(t, path); digest.FromString(content) != d.Digest || int64(len(content)) != d.Size {
			t.Fatalf("blob %s does not match its descriptor", d.Digest)
		}
		return path
	}
	top := decodeFile[oci.Index](t, filepath.Join(layout, oci.ImageIndexFile))
	platforms := decodeFile[oci.Index](t, blob(top.Manifests[0]))
	manifest := decodeFile[oci.Manifest](t, blob(platforms.Manifests[0]))
	image := decodeFile[oci.Image](t, blob(manifest.Config))
	got := []string{top.Manifests[0].Annotations[oci.AnnotationRefName], platforms.Manifests[0].Platform.Architecture, image.Architecture, image.Config.User}
	if want := []string{releaseVersion, runtime.GOARCH, runtime.GOARCH, "65532:65532"}; !slices.Equal(got, want) {
		t.Errorf("tag, architectures and user are %q, want %q", got, want)
	}
	layer := blob(manifest.Layers[0])
	if sum := digest.FromString(command{}.run(t, "gzip", "-dc", layer)); sum != image.RootFS.DiffIDs[0] {
		t.Errorf("the layer unpacks to %s, and the configuration says %s", sum, image.RootFS.DiffIDs)
	}
	command{dir: rootFS}.run(t, "tar", "-xzf", layer)
	if !x509.NewCertPool().AppendCertsFromPEM([]byte(readFile(t, rootFS, "etc/ssl/certs/ca-certificates.crt"))) {
		t.Error("the image has no root certificates")
	}
	return filepath.Join(rootFS, image.Config.Entrypoint[0])
}

func decodeFile[T any](t *testing.T, path string) (value T) {
	t.Helper()
	harness.Check(t, json.Unmarshal([]byte(readFile(t, path)), &value))
	return value
}

// doMainJob has one binary, in an empty directory, install itself and show a shard only its own roots.
func doMainJob(t *testing.T, c *harness.Cluster, binary string) {
	t.Helper()
	elsewhere := command{dir: t.TempDir(), env: []string{"KUBECONFIG=" + c.Kubeconfig}}
	start := func(args ...string) *harness.Program {
		return harness.StartProgram(t, args[0], "sh", append([]string{"-ec", `cd "$0"; exec "$@"`, elsewhere.dir, binary}, args...), elsewhere.env...)
	}
	elsewhere.run(t, binary, "install")
	controller := start("controller")
	defer controller.Stop(t)

	kind, mine := c.NewKind(t, "Widget"), c.Namespace(t, "mine")
	c.Create(t, kind.New(mine, "mine"), kind.New(corev1.NamespaceDefault, "theirs"))
	shardRules := harness.NewRules(kind.Root())
	shardRules.Spec.Rules = []rules.Rule{harness.NamespacesTo(harness.Canary, mine)}
	c.CreateRules(t, shardRules)
	kubeconfig := filepath.Join(elsewhere.dir, "kubeconfig")
	start("proxy", "--rules", shardRules.Name, "--shard", harness.Canary, "--write-kubeconfig", kubeconfig, "--listen", "127.0.0.1:"+freePort(t))

	harness.Eventually(t, "the shard sees its root and no other", func() error {
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err != nil {
			return err
		}
		list, err := harness.NewClients(t, config).Dynamic.Resource(kind.GVR()).List(t.Context(), metav1.ListOptions{})
		if err == nil && (len(list.Items) != 1 || list.Items[0].GetName() != "mine") {
			err = fmt.Errorf("it sees %v", list.Items)
		}
		return err
	})
}
