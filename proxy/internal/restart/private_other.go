//go:build !linux

package restart

import "errors"

func hideOwnFiles() error { return errors.ErrUnsupported }
