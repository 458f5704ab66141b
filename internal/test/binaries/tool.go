package binaries

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
)

// Tool is a third-party program whose version the module test/tools pins.
type Tool struct {
	// Name is the binary's file name.
	Name   string
	module string
	pkg    string
}

const kubernetes = "k8s.io/kubernetes"

// The tools that tests run.
var (
	Etcd              = Tool{"etcd", "go.etcd.io/etcd/server/v3", "go.etcd.io/etcd/server/v3"}
	APIServer         = Tool{"kube-apiserver", kubernetes, kubernetes + "/cmd/kube-apiserver"}
	ControllerManager = Tool{"kube-controller-manager", kubernetes, kubernetes + "/cmd/kube-controller-manager"}
	SampleController  = Tool{"sample-controller", "k8s.io/sample-controller", "k8s.io/sample-controller"}
)

// Path returns the tool's binary: the one in KUBEBUILDER_ASSETS if that folder has it, else one in
// the user's cache directory, which is built on first use.
func (t Tool) Path() (string, error) {
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		if _, err := os.Stat(assets); err != nil {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS: %w", err)
		}
		if binary := filepath.Join(assets, t.Name); exists(binary) {
			return binary, nil
		}
	}
	return once(t.pkg, t.cached)
}

// Source returns the folder of the tool's module.
func (t Tool) Source() (string, error) {
	if _, err := inToolsModule("mod", "download", t.module); err != nil {
		return "", err
	}
	return inToolsModule("list", "-m", "-f", "{{.Dir}}", t.module)
}

// cached returns the tool's binary in the user's cache directory, and builds it if it is not there.
func (t Tool) cached() (string, error) {
	release, err := inToolsModule("list", "-m", "-f", "{{(or .Replace .).Version}}", t.module)
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(cache, "shardgate", t.Name+"-"+release, t.Name)
	unlock, err := lock(binary)
	if err != nil {
		return "", err
	}
	defer unlock()
	if exists(binary) {
		return binary, nil
	}
	return binary, t.build(release, binary)
}

func (t Tool) build(release, binary string) error {
	ldflags := "-ldflags=-s -w"
	if t.module == kubernetes {
		// Kubernetes reports the version that is set at link time, and clients compare it with their own.
		parsed, err := version.ParseSemantic(release)
		if err != nil {
			return err
		}
		const stamp = " -X k8s.io/component-base/version."
		ldflags += fmt.Sprint(stamp, "gitVersion=", release, stamp, "gitMajor=", parsed.Major(), stamp, "gitMinor=", parsed.Minor())
	}

	fmt.Fprintf(os.Stderr, "Building %s %s into %s. This happens once, and can take minutes.\n", t.Name, release, filepath.Dir(binary))
	done := make(chan error, 1)
	go func() {
		_, err := inToolsModule("build", ldflags, "-o", binary+".partial", t.pkg)
		done <- err
	}()
	began, progress := time.Now(), time.Tick(30*time.Second)
	for {
		select {
		case <-progress:
			fmt.Fprintf(os.Stderr, "  still building %s (%s)\n", t.Name, time.Since(began).Round(time.Second))
		case err := <-done:
			if err != nil {
				return err
			}
			return os.Rename(binary+".partial", binary)
		}
	}
}

func inToolsModule(args ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	return goCommand(filepath.Join(root, "test", "tools"), args...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
