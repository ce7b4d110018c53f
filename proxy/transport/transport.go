// Package transport defines the non-blocking byte stream that the protocol packages use, and pooled
// read and write buffers for it.
//
// A Reader or Writer holds a buffer only while it has data, so an idle connection uses no buffer. The
// buffered data is plain bytes that can be exported for a handover.
package transport

// ErrWouldBlock means that the operation cannot make progress now. The task that waits on the
// transport is woken when progress is possible. The error is never wrapped.
var ErrWouldBlock wouldBlockError

// wouldBlockError is a separate type so that comparing an error with ErrWouldBlock takes one
// instruction.
type wouldBlockError struct{}

func (wouldBlockError) Error() string { return "would block" }

// Transport is an ordered byte stream whose calls never block.
type Transport interface {
	// IsReadable reports whether Read might return something other than ErrWouldBlock.
	IsReadable() bool
	// Read returns at least one byte or an error. The error is io.EOF at the end of the stream.
	Read(p []byte) (int, error)
	// Write sends first followed by second, as far as possible, and returns the number of bytes
	// accepted.
	Write(first, second []byte) (int, error)
	// Flush sends data that Write accepted and buffered, such as part of a TLS record.
	Flush() error
	// CloseWrite closes the sending direction. After ErrWouldBlock, it must be called again.
	CloseWrite() error
	// ResetOnClose sets whether the peer receives a reset instead of an end of stream when the
	// connection is closed or this process exits.
	ResetOnClose(reset bool)
	PeerState() PeerState
}

// PeerState is the state of a peer, as far as it is known without reading.
type PeerState uint8

const (
	// PeerOpen means that the peer has closed neither direction.
	PeerOpen PeerState = iota
	// PeerHalfClosed means that the peer has finished sending. Only a write can show whether it still
	// reads.
	PeerHalfClosed
	// PeerClosed means that the peer can no longer receive data.
	PeerClosed
	// PeerCancelled means that the peer has cancelled its request.
	PeerCancelled
)
