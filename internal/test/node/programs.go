package node

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"shardgate.dev/shardgate/internal/test/binaries"
)

// The API server comes from PATH too, and not from test/tools, so that the whole cluster is of one release.
var programsOnPath = []string{
	"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet",
	"containerd", "containerd-shim-runc-v2", "ctr", "runc", "host-local",
}

// These CNI plugins are taken from the folder of host-local. The "bridge" on PATH may be another program.
var pluginsBesideHostLocal = []string{"bridge", "loopback"}

// Available returns nil if this machine can run the node, and otherwise says what it lacks.
func Available() error {
	for _, name := range append([]string{"gcc", "make"}, programsOnPath...) {
		if _, err := exec.LookPath(name); err != nil {
			return fmt.Errorf("%s is not on PATH; .ci/run installs what the test node needs", name)
		}
	}
	if output, err := inNewNamespaces("true").CombinedOutput(); err != nil {
		return fmt.Errorf("the test node needs user namespaces and, unless it is started by root, newuidmap and a range in /etc/subuid: %w %s", err, output)
	}
	return nil
}

// copyPrograms gathers the node's programs in one folder, because its users may not be allowed into the home folder.
func copyPrograms(dir string) error {
	programs, err := findPrograms()
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	for _, program := range programs {
		if err := copyProgram(program, filepath.Join(dir, filepath.Base(program))); err != nil {
			return err
		}
	}
	return nil
}

func findPrograms() ([]string, error) {
	etcd, err := binaries.Etcd.Path()
	if err != nil {
		return nil, err
	}
	boot, err := binaries.Static("internal/test/node/boot")
	if err != nil {
		return nil, err
	}
	programs := []string{etcd, boot}
	for _, name := range programsOnPath {
		program, err := exec.LookPath(name)
		if err != nil {
			return nil, err
		}
		programs = append(programs, program)
		if name == "host-local" {
			for _, plugin := range pluginsBesideHostLocal {
				programs = append(programs, filepath.Join(filepath.Dir(program), plugin))
			}
		}
	}
	return programs, nil
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_CREATE|os.O_WRONLY, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
