//go:build !linux

package iobackend

import "errors"

// RunProbe fails, because only Linux has seccomp.
func RunProbe() error { return errors.ErrUnsupported }

func checkSeccompFilter() error { return nil }

func addCause(err error) error { return err }
