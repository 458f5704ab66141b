package restart

import "golang.org/x/sys/unix"

// hideOwnFiles keeps the operator, which shares the proxy's user and process namespace, from reading the proxy's
// memory and service account token through /proc.
func hideOwnFiles() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
