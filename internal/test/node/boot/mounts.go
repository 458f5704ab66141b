//go:build linux

package main

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// mountFilesystems hides the host's folders in which containerd and the kubelet keep their state.
func mountFilesystems() error {
	for _, mount := range []struct {
		kind, target string
		flags        uintptr
	}{
		{"", "/", unix.MS_REC | unix.MS_PRIVATE},
		{"proc", "/proc", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC},
		{"tmpfs", "/run", 0},
		{"tmpfs", "/var/lib", 0},
		{"tmpfs", "/var/log", 0},
		// The kubelet's volumes must propagate to containers. The first line has cut every link to the host's mounts.
		{"", "/", unix.MS_REC | unix.MS_SHARED},
	} {
		if err := unix.Mount(mount.kind, mount.target, mount.kind, mount.flags, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", mount.target, err)
		}
	}
	return nil
}
