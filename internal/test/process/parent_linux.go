package process

import "syscall"

// dieWithParent also gives the child its own process group, so that Ctrl-C reaches the parent
// alone, which then stops its children in order.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
