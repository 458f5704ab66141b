package restart

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
)

// process identifies a process for good. A PID alone does not, because it is used again.
// Other versions of the proxy read it from the file, so its JSON must not change.
type process struct {
	PID int `json:"pid"`
	// Started is in clock ticks since the boot that Boot names.
	Started uint64 `json:"started"`
	Boot    string `json:"boot"`
}

// procTable reads processes and their sockets from /proc.
type procTable struct {
	procfs.FS
	boot string
}

func openProcTable() (procTable, error) {
	table, err := procfs.NewDefaultFS()
	if err != nil {
		return procTable{}, err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return procTable{FS: table, boot: strings.TrimSpace(string(boot))}, err
}

func (t procTable) stat(pid int) (procfs.ProcStat, error) {
	proc, err := t.Proc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

func (t procTable) identify(pid int) (process, error) {
	stat, err := t.stat(pid)
	return process{PID: pid, Started: stat.Starttime, Boot: t.boot}, err
}

// hasEnded is true only on evidence. A process that cannot be read counts as running.
func (t procTable) hasEnded(p process) bool {
	stat, err := t.stat(p.PID)
	switch {
	case p.Boot != t.boot:
		return true
	case err != nil:
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH)
	}
	// A zombie runs no code, unless only its first thread has exited.
	return stat.Starttime != p.Started || stat.State == "Z" && stat.NumThreads <= 1
}

// signal does nothing to a process that has ended, nor to a later one with the same PID.
func (t procTable) signal(p process, signal syscall.Signal) error {
	// On Linux the handle stays with the process that has the PID now, which is why it is taken before the check.
	handle, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if t.hasEnded(p) {
		return nil
	}
	if err := handle.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// peerOf returns the process at the other end of a loopback connection. It looks at the likely ones first.
func (t procTable) peerOf(conn net.Conn, likely []process) (process, error) {
	socket, err := t.peerSocket(conn)
	if err != nil {
		return process{}, err
	}
	holds := func(proc procfs.Proc) bool {
		targets, _ := proc.FileDescriptorTargets() // Those of other users cannot be read.
		return slices.Contains(targets, socket)
	}
	for _, p := range likely {
		if proc, err := t.Proc(p.PID); err == nil && holds(proc) {
			return t.identify(p.PID)
		}
	}
	all, err := t.AllProcs()
	if err != nil {
		return process{}, err
	}
	if i := slices.IndexFunc(all, holds); i >= 0 {
		return t.identify(all[i].PID)
	}
	return process{}, errors.New("no process that the proxy can see has it open")
}

// peerSocket returns the client's end of a connection, as it is named in /proc/PID/fd.
func (t procTable) peerSocket(conn net.Conn) (string, error) {
	client, _ := conn.RemoteAddr().(*net.TCPAddr)
	server, _ := conn.LocalAddr().(*net.TCPAddr)
	// The kernel can skip a line of these tables if they change while they are read.
	const attempts = 5
	for range attempts {
		// A client with an IPv6 socket, such as Java's, is in the second table even if the address is IPv4.
		v4, err := t.NetTCP() //nolint:staticcheck // Its replacement is netlink, which not every container may use.
		if err != nil {
			return "", err
		}
		v6, _ := t.NetTCP6() //nolint:staticcheck // As above. The table is absent if IPv6 is off.
		for _, line := range append(v4, v6...) {
			if line.Inode != 0 && int(line.LocalPort) == client.Port && int(line.RemPort) == server.Port &&
				line.LocalAddr.Equal(client.IP) && line.RemAddr.Equal(server.IP) {
				return fmt.Sprintf("socket:[%d]", line.Inode), nil
			}
		}
	}
	return "", errors.New("its other end is not open on this host")
}
