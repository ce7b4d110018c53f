package grpcframe

import (
	"bytes"
	"cmp"
	"fmt"
)

// State is the state of a Source, from which another process continues. It is part of the handover
// format. gob encodes the field names, so they must not change.
type State struct {
	Unread           []byte // the rest of the last chunk from the underlying source
	Partial          []byte // an incomplete message
	ReservedBytes    int64  // the full size of the message in Partial; if Partial is empty, of the message being sent
	PassthroughBytes int64
}

// Validate returns an error for a State that Export cannot have produced. s may be nil.
func (s *State) Validate() error {
	if s == nil {
		return nil
	}
	if expectedSize := cmp.Or(s.ReservedBytes, prefixSize); expectedSize < prefixSize || int64(len(s.Partial)) >= expectedSize || s.PassthroughBytes < 0 {
		return fmt.Errorf("invalid gRPC message state: %d bytes in Partial, ReservedBytes=%d, PassthroughBytes=%d", len(s.Partial), s.ReservedBytes, s.PassthroughBytes)
	}
	return nil
}

// Export returns a copy of the state of s. Call it before the underlying source releases its buffers.
func (s *Source) Export() *State {
	state := &State{Unread: bytes.Clone(s.unread), ReservedBytes: s.reservedBytes, PassthroughBytes: s.passthroughBytes}
	if !s.isPartialReturned {
		state.Partial = bytes.Clone(s.partial.Bytes())
	}
	return state
}

// Import restores state into a new Source. It reserves state.ReservedBytes even if that exceeds the
// budget, because the message is already in memory.
func (s *Source) Import(state *State) {
	s.unread, s.reservedBytes, s.passthroughBytes = state.Unread, state.ReservedBytes, state.PassthroughBytes
	s.Budget.forceReserve(s.reservedBytes)
	if s.isPartialReturned = len(state.Partial) == 0; !s.isPartialReturned {
		s.partial = s.partial.Append(state.Partial)
	}
}
