package node

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// When root starts the node, its users are these of the host. They own nothing there, so the kubelet cannot change
// the host's kernel settings or cgroups. There are enough of them for the high user IDs that images have.
const (
	firstHostID = 1_000_000
	idCount     = 70_000
)

// inNewNamespaces returns a command that runs a program as root and as the first process of new namespaces.
func inNewNamespaces(program string, args ...string) *exec.Cmd {
	if os.Geteuid() != 0 {
		// Other users get their range of IDs from /etc/subuid, through newuidmap.
		flags := []string{"--map-root-user", "--map-auto", "--mount", "--net", "--pid", "--uts", "--ipc", "--kill-child", program}
		return exec.Command("unshare", append(flags, args...)...) //nolint:noctx // It ends with its standard input.
	}
	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: firstHostID, Size: idCount}}
	cmd := exec.Command(program, args...) //nolint:noctx // It ends with its standard input.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID |
			syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		UidMappings:                ids,
		GidMappings:                ids,
		GidMappingsEnableSetgroups: true,
		Credential:                 &syscall.Credential{Uid: 0, Gid: 0},
	}
	return cmd
}

// giveToNode makes the node's root the owner of a folder's files. Any other user who starts the node is its root.
func giveToNode(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, firstHostID, firstHostID)
	})
}
