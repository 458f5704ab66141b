//go:build !linux

package process

import "syscall"

// Only Linux can tie a child to its parent. Elsewhere the child shares the parent's process group,
// so that Ctrl-C ends both.
func dieWithParent() *syscall.SysProcAttr { return nil }
