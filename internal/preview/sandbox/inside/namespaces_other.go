//go:build !linux

package inside

import (
	"errors"
	"os/exec"
	"syscall"
)

var errNotLinux = errors.New("only Linux has network namespaces")

// Namespaces fails, because only Linux has them.
func Namespaces() (*syscall.SysProcAttr, error) { return nil, errNotLinux }

func furnishNamespaces() error { return errNotLinux }

func startUnprivileged(cmd *exec.Cmd) error { return cmd.Start() }
