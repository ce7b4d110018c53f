package socket

import "errors"

// Pipe is a stub, because darwin has no splice(2).
type Pipe struct{}

// AcquirePipe returns nil, so callers copy through a buffer.
func AcquirePipe() *Pipe { return nil }

// Len is always zero.
func (*Pipe) Len() int { return 0 }

// Fill is unsupported.
func (*Pipe) Fill(*Conn, int64) (int, error) { return 0, errors.ErrUnsupported }

// Drain is unsupported.
func (*Pipe) Drain(*Conn) (int, error) { return 0, errors.ErrUnsupported }

// ReadAll returns nil.
func (*Pipe) ReadAll() []byte { return nil }

// Take does nothing.
func (*Pipe) Take([]byte) {}

// Release does nothing.
func (*Pipe) Release() {}
