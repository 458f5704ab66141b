//go:build !linux

package redirect

import "errors"

// Port fails, because only Linux has nftables.
func Port(_, _ uint16) error { return errors.New("a port can be redirected only on Linux") }
