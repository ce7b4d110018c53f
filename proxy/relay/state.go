package relay

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ebbgate/ebbgate/proxy/grpcframe"
	"github.com/ebbgate/ebbgate/proxy/streamframe"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// The structs in this file are part of the handover format. gob encodes the field names, so they must
// not change. See package handover.

// State is the state of a Relay, from which another process continues.
type State struct {
	Upload, Download CopierState
	IsTunnel         bool
	HasKnownLength   bool
	IsCompressing    bool
	IsReconnected    bool
	Stream           *StreamState     // nil unless IsStream is true
	GRPC             *grpcframe.State // nil unless AlignGRPCMessages was called
	Liveness         LivenessState
}

// CopierState is the progress of one direction of a relay.
type CopierState struct {
	Ended        bool             // the source has returned io.EOF
	Bytes        int64            // body bytes read from the source
	LastProgress monotime.Instant // when a byte was last read or written

	IsUnstarted  bool // Start has not been called
	IsFlushed    bool // the sink holds no unsent bytes
	ShouldSplice bool
	IsStopping   bool // the copier must stop at the next message boundary
	IsStopped    bool // it has reached that boundary

	// Only the text of an error is kept. An error that ends a relay is handled before the next wait, and
	// any other error only shows that its copier is done.
	ReadError, WriteError string
}

// LivenessState is the progress of the check for an unresponsive peer. See livenessCheck.
type LivenessState struct {
	AckedAt, NextCheckAt, FailingSince monotime.Instant
}

// Validate returns an error for a State that Export cannot have produced.
func (s *State) Validate() error {
	switch upload, download := &s.Upload, &s.Download; {
	case min(upload.Bytes, download.Bytes) < 0:
		return fmt.Errorf("invalid relay state: Upload.Bytes=%d, Download.Bytes=%d", upload.Bytes, download.Bytes)
	case download.IsUnstarted && (s.IsTunnel || s.IsCompressing || s.Stream != nil || s.GRPC != nil), upload.IsUnstarted && !download.IsUnstarted:
		return errors.New("invalid relay state: IsUnstarted is set for a copier of a relay that has a response")
	case (upload.IsStopping || upload.IsStopped) && (s.Stream == nil || !s.IsTunnel),
		(download.IsStopping || download.IsStopped) && (s.Stream == nil || !s.IsTunnel && s.Stream.Declared == nil && !s.Stream.FromEventSource):
		return errors.New("invalid relay state: IsStopping or IsStopped is set for a body without message boundaries")
	default:
		return errors.Join(s.Stream.validate(), s.GRPC.Validate())
	}
}

// StreamState tracks the message boundaries of a WebSocket, an event stream or a declared stream.
type StreamState struct {
	Place float64 // random jitter in [0, 1) that selects the reconnect time

	FromEventSource bool // the client of the event stream reconnects
	RequestChecked  bool // false if the state is from an ebbgate version that did not set FromEventSource

	Events     streamframe.SSETracker       // for an event stream
	ToClient   streamframe.WebSocketTracker // for a WebSocket's download
	ToUpstream streamframe.WebSocketTracker // for a WebSocket's upload

	// CloseDeadline is when the wait for a WebSocket peer's Close frame ends. It is zero until the
	// closing handshake starts.
	CloseDeadline monotime.Instant

	Declared *DeclaredStream // nil unless reconnect_streams applies
}

func (s *StreamState) validate() error {
	if s == nil {
		return nil
	}
	err := errors.Join(s.Events.Validate(), s.ToClient.Validate(), s.ToUpstream.Validate())
	if s.Declared != nil {
		return errors.Join(err, s.Declared.Messages.Validate())
	}
	return err
}

// DeclaredStream is the state of a response that its route declares to be a stream.
type DeclaredStream struct {
	Framing   framing
	Ending    ending
	NotBefore monotime.Instant // the earliest reconnect time, unless a deadline is earlier

	Lines    streamframe.LineTracker         // for framingLines
	Messages streamframe.LengthPrefixTracker // for framingLengthPrefix
}

// framing is the way in which a declared stream separates its messages. The values must not change.
type framing uint8

const (
	framingUnknown framing = iota
	framingEvents
	framingLines
	framingLengthPrefix
)

// ending is the way in which a declared stream is ended. The values must not change.
type ending uint8

const (
	// endingTruncated omits the end marker of the body, because the body may be finite and must not appear complete.
	endingTruncated ending = iota
	// endingNormal ends the body as the upstream would.
	endingNormal
	// endingGRPCStatus ends the body with an error status.
	endingGRPCStatus
)

func newStreamState(isFromEventSource bool) *StreamState {
	return &StreamState{Place: rand.Float64(), FromEventSource: isFromEventSource, RequestChecked: true}
}

// applyJitter returns the time between start and end that s.Place selects.
func (s *StreamState) applyJitter(start, end time.Time) time.Time {
	return start.Add(time.Duration(s.Place * float64(end.Sub(start))))
}

// InferEventSource sets FromEventSource if the state is from an ebbgate version that did not set it.
// The Accept header is no longer available, so only method and status are checked.
func (s *StreamState) InferEventSource(method []byte, status int) {
	if !s.RequestChecked {
		s.FromEventSource, s.RequestChecked = isSuccessfulGET(method, status), true
		s.Events.HasID = s.Events.Resumable
	}
}
