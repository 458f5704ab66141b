package inside

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Namespaces returns the attributes that start Relay in Linux namespaces of its own, as the same user.
// Relay is then the first process of its PID namespace, so whatever the operator started ends with it.
func Namespaces() (*syscall.SysProcAttr, error) {
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}},
		// These count only inside the new namespaces.
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE},
	}, nil
}

// furnishNamespaces makes the new namespaces look like a Pod with nothing but loopback.
func furnishNamespaces() error {
	// These checks come first, so that the mounts below can never be made on the machine itself.
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, link := range interfaces {
		if link.Flags&net.FlagUp != 0 {
			return fmt.Errorf("the network interface %s is up", link.Name)
		}
	}
	if os.Getpid() != 1 {
		return errors.New("this is not the first process of a PID namespace")
	}
	for _, mount := range []struct {
		kind, target string
		flags        uintptr
	}{
		{"", "/", unix.MS_REC | unix.MS_PRIVATE},
		{"proc", "/proc", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC},
		{"tmpfs", "/var/run", unix.MS_NOSUID | unix.MS_NODEV}, // This also hides the sockets of the machine's daemons.
	} {
		if err := unix.Mount(mount.kind, mount.target, mount.kind, mount.flags, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", mount.target, err)
		}
	}
	const hosts = "/var/run/hosts"
	if err := os.WriteFile(hosts, fmt.Appendf(nil, "%s localhost %s\n", Loopback, strings.Join(ServiceNames, " ")), 0o644); err != nil {
		return err
	}
	if err := unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mounting /etc/hosts: %w", err)
	}
	return raiseLoopback()
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return os.NewSyscallError("bringing up loopback", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

// startUnprivileged keeps the capabilities that Namespaces gave to this process from its child.
func startUnprivileged(cmd *exec.Cmd) error {
	runtime.LockOSThread() // Capabilities belong to a thread.
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return os.NewSyscallError("dropping capabilities", err)
	}
	return cmd.Start()
}
