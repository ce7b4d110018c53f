//go:build !linux

package supervisor

import (
	"errors"
	"os"
)

// becomeSubreaper does nothing, because only Linux has subreapers. init reaps orphans.
func becomeSubreaper() error { return nil }

func createInheritableMemoryFile() (*os.File, error) { return nil, errors.ErrUnsupported }
