package compress

import (
	"bytes"
	"fmt"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
)

// State is the state of a Stream after its encoder has been flushed. Another process uses it to
// continue the same gzip member or zstd frame. Only the encoder's match history is lost.
//
// State is part of the handover format. gob encodes the field names, so they must not change.
type State struct {
	MarkedIfNoneMatch []byte // see Stream.RestoreValidators

	Encoding     config.Encoding // empty unless a response is being compressed
	Output       []byte          // compressed bytes that have not been written to the destination
	WrittenBytes int64
	IsBlocked    bool   // the destination accepts no Write until a Flush succeeds
	CRC, Size    uint32 // of the uncompressed bytes, for gzip's trailer
}

// Validate returns an error for a State that Export cannot have produced. s may be nil.
func (s *State) Validate() error {
	if s != nil && (s.Encoding != "" && encodingNames[s.Encoding] == nil || s.WrittenBytes < 0) {
		return fmt.Errorf("invalid compression state: Encoding=%q, WrittenBytes=%d", s.Encoding, s.WrittenBytes)
	}
	return nil
}

// Export returns the state of s, or nil if s has none. It does not write to the destination.
// Afterwards, only Release may be called.
func (s *Stream) Export() *State {
	if !s.IsActive() && len(s.markedIfNoneMatch) == 0 {
		return nil
	}
	state := &State{MarkedIfNoneMatch: bytes.Clone(s.markedIfNoneMatch)}
	if s.IsActive() {
		s.flushEncoder()
		state.Encoding, state.Output, state.WrittenBytes, state.IsBlocked = config.Zstd, bytes.Clone(s.out.buf.Bytes()), s.writtenBytes, s.isBlocked
	}
	if s.encoder == &s.gzip {
		state.Encoding, state.CRC, state.Size = config.Gzip, s.gzip.crc, s.gzip.size
	}
	return state
}

// Import makes an inactive Stream continue from state, which may be nil. Call it in place of
// RestoreValidators. If the response has already started, do not call Begin either.
func (s *Stream) Import(state *State, dst message.Sink) {
	if s.markedIfNoneMatch = s.markedIfNoneMatch[:0]; state == nil {
		return
	}
	if s.markedIfNoneMatch = append(s.markedIfNoneMatch, state.MarkedIfNoneMatch...); state.Encoding == "" {
		return
	}
	s.startEncoder(state.Encoding, dst)
	s.writtenBytes, s.isBlocked = state.WrittenBytes, state.IsBlocked
	if len(state.Output) > 0 {
		s.out.appendBytes(state.Output)
	}
	if isHeaderWritten := state.WrittenBytes > 0 || len(state.Output) > 0; state.Encoding == config.Gzip {
		s.gzip.isHeaderWritten, s.gzip.crc, s.gzip.size = isHeaderWritten, state.CRC, state.Size
	} else if isHeaderWritten {
		s.zstd.continueFrame(&s.out)
	}
}
