package streamframe

import "fmt"

// The structs in this file are part of the handover format. gob encodes their
// field names, so the fields must not be renamed or change type.

// WebSocketTracker tracks WebSocket frames (RFC 6455 §5.2).
type WebSocketTracker struct {
	Header   [14]byte // the header of the current frame, while it is incomplete
	Have     uint8    // bytes in Header, while it is incomplete
	Payload  uint64   // payload bytes left in the current frame
	SawClose bool     // the header of a Close frame has been seen
}

// Validate returns an error for a state that Advance cannot have produced.
func (t *WebSocketTracker) Validate() error {
	if size := getHeaderSize(t.Header[:]); int(t.Have) >= size {
		return fmt.Errorf("invalid WebSocket state: Have=%d for a header of %d bytes", t.Have, size)
	}
	return nil
}

// SSETracker tracks server-sent events (HTML standard, "Parsing an event stream").
type SSETracker struct {
	// These fields describe the current line.
	Start           [9]byte // the line's first bytes: enough for "retry: " and the start of a value
	Have            int     // bytes in Start
	TailHasNUL      bool    // a byte after Start is NUL
	TailHasNonDigit bool    // a byte after Start is not a digit

	PastBOM bool // the start of the stream, where a byte order mark is skipped, has passed
	AfterCR bool // the last byte was CR, so a following LF does not end another line
	InEvent bool // a field has been seen since the last empty line

	HasRetry bool // a valid retry field has been seen
	HasID    bool // the last event ID is not empty
	// Resumable is HasRetry || HasID. Either shows that the server expects its
	// client to reconnect.
	Resumable bool
}

// Validate returns an error for a state that Advance cannot have produced.
func (t *SSETracker) Validate() error {
	if t.Have < 0 || t.Have > len(t.Start) {
		return fmt.Errorf("invalid event stream state: Have=%d", t.Have)
	}
	return nil
}

// LineTracker tracks messages that end with a line feed, such as newline-delimited JSON.
type LineTracker struct {
	HasLines bool // a line feed has been seen
	InLine   bool // bytes have been seen since the last line feed
}

// LengthPrefixTracker tracks messages that start with one byte of flags and a 32-bit length, as in
// gRPC ("gRPC over HTTP2", Length-Prefixed-Message), gRPC-Web and Connect.
type LengthPrefixTracker struct {
	Prefix         [5]byte // the prefix of the current message
	PrefixSize     int     // bytes in Prefix, while it is incomplete
	RemainingBytes int64   // bytes left in the current message
}

// Validate returns an error for a state that Advance cannot have produced.
func (t *LengthPrefixTracker) Validate() error {
	if t.PrefixSize < 0 || t.PrefixSize >= len(t.Prefix) || t.RemainingBytes < 0 {
		return fmt.Errorf("invalid message state: PrefixSize=%d, RemainingBytes=%d", t.PrefixSize, t.RemainingBytes)
	}
	return nil
}
