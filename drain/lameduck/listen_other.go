//go:build !linux

package lameduck

import (
	"errors"
	"net"
)

func dropNewConns(*net.TCPListener) error { return errors.ErrUnsupported }
