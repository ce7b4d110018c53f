package http1

import (
	"fmt"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// State is the exported state of a connection, from which another process continues.
//
// It is part of the handover format. gob encodes the field names, so they must not change. The values
// of framing and chunkState must not change either.
//
// Handover format 1 lacks many of the fields, and gob leaves a missing field at zero. The zero values
// must therefore describe a connection on which the final response head has already been forwarded.
type State struct {
	Unread    []byte               // input that was received and not yet parsed
	Reading   framing              // the framing of the incoming body
	Left      int64                // remaining bytes of an incoming body with Content-Length
	Chunk     chunkState           // the decoder state of an incoming chunked body
	ChunkLeft int64                // remaining bytes of the current chunk
	Trailers  []message.FieldState // the trailers of an incoming body that has ended
	HeadLimit int                  // the exporter's head size limit; the current exchange keeps it if the importer's limit is lower

	Unsent    []byte  // output that was queued and not yet sent
	Writing   framing // the framing of the outgoing body
	Ahead     bool    // ProbePeer has sent a leading zero of the next chunk size
	Closing   bool    // CloseWrite must follow Unsent
	SentBytes int64   // bytes sent for the current message

	Persistent bool // the peer allows another message on the connection

	// These fields are only for a ServerConn.
	KeepAlive             bool // the response allows another request
	IsKeepAliveRequired   bool
	IsHTTP10              bool
	BlankBytes            int   // bytes of empty lines skipped since the last request
	IsResponsePending     bool  // no final head has been queued
	SentPrefixBytes       uint8 // bytes of the next status line that ProbePeer has sent
	IsBodyProbed          bool  // ProbePeer has sent a leading zero in this body
	CanDiscardResponse    bool  // no byte of the last head has been sent
	CheckpointPrefixBytes uint8 // SentPrefixBytes before that head was queued

	// These fields are only for a ClientConn.
	IdleHint       time.Duration // the timeout from Keep-Alive, or -1
	IsHeadMethod   bool          // the request's method is HEAD
	OfferedUpgrade []byte        // the protocols in the request's Upgrade header
}

// Validate returns an error for a State that Export cannot have produced.
func (s *State) Validate() error {
	switch {
	case max(s.Reading, s.Writing) > framingUntilClose || s.Chunk > stateTrailers || min(s.Left, s.ChunkLeft) < 0:
		return fmt.Errorf("invalid HTTP/1 state: Reading=%d, Writing=%d, Chunk=%d, Left=%d, ChunkLeft=%d", s.Reading, s.Writing, s.Chunk, s.Left, s.ChunkLeft)
	case int(max(s.SentPrefixBytes, s.CheckpointPrefixBytes)) > len(statusLinePrefix) || s.BlankBytes < 0 || s.BlankBytes > maxBlankBytes || s.SentBytes < 0:
		return fmt.Errorf("invalid HTTP/1 state: SentPrefixBytes=%d, CheckpointPrefixBytes=%d, BlankBytes=%d, SentBytes=%d",
			s.SentPrefixBytes, s.CheckpointPrefixBytes, s.BlankBytes, s.SentBytes)
	default:
		return message.ValidateFields(s.Trailers)
	}
}
