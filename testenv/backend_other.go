//go:build !linux

package testenv

import "errors"

// CheckIOUring returns why io_uring is unavailable.
func CheckIOUring() error { return errors.New("only Linux has io_uring") }
