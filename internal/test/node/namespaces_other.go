//go:build !linux

package node

import (
	"errors"
	"os/exec"
)

var errNotLinux = errors.New("the test node runs only on Linux")

func inNewNamespaces(string, ...string) *exec.Cmd { return &exec.Cmd{Err: errNotLinux} }

func giveToNode(string) error { return errNotLinux }
