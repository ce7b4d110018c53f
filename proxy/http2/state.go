package http2

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// This file defines the exported state of an HTTP/2 connection. Its field names and string constants
// are part of the handover format, which is encoded with gob. Do not rename them. See package
// handover.

// State is a Conn and its streams as plain data. It omits the values that an import can derive, such
// as sums over the streams. A field that has no comment matches the field of Conn with a similar name.
type State struct {
	IsServer      bool
	Scheme        string
	Err           *ErrorState // set if the connection has ended; its streams may still be in use
	RequiresHTTP1 bool

	Input         InputState
	Output        OutputState
	LocalSettings LocalSettingsState
	PeerSettings  PeerSettingsState
	FrameBudget   FrameBudgetState

	Streams        []StreamState
	LastStreamID   uint32
	ResetIDs       []uint32 // oldest first
	LastActiveTime monotime.Instant
	HasBecomeIdle  bool

	GoAway    GoAwayState
	Delivery  DeliveryState
	Admission AdmissionState
	Liveness  LivenessState
}

// HasFailed reports whether the connection has ended. Such a connection needs no transport.
func (s *State) HasFailed() bool { return s.Err != nil }

// StreamIndex identifies a stream in State.Streams. Indexes start at 1, so the zero value means no
// stream.
type StreamIndex int

// InputState is the receiving side of a connection.
type InputState struct {
	Unread                  []byte // may end with a partial frame
	IsAwaitingClientPreface bool
	IsAwaitingSettings      bool
	UnreturnedWindow        int
	// HPACKTable is a header block that recreates the dynamic table and its size limit in a new
	// decoder.
	HPACKTable []byte
	Block      *BlockState // nil between header blocks
}

// BlockState is a header block whose last CONTINUATION frame has not arrived.
type BlockState struct {
	StreamID        uint32
	EndsStream      bool
	IsSelfDependent bool
	Fragments       []byte
	StartTime       monotime.Instant
}

// OutputState is the sending side of a connection.
type OutputState struct {
	Unsent              []byte // may start within a frame
	LastFlushedStreamID uint32
	IsTableSizeSent     bool
	IsWriteBlocked      bool
	HasWriteFailed      bool
	WriteProgressTime   monotime.Instant

	Window     int64
	PeakWindow int64
	Queue      []StreamIndex // oldest first
}

// LocalSettingsState holds the limits that this end has advertised.
type LocalSettingsState struct {
	HeadSize        int
	MaxStreams      int
	ResponseTimeout time.Duration
	UnackedCount    int
	Previous        *PreviousLimitsState
}

// PreviousLimitsState holds higher limits that were advertised earlier, and that still apply.
type PreviousLimitsState struct {
	HeadSize     int
	MaxStreams   int
	AckTime      monotime.Instant
	LastStreamID uint32
}

// PeerSettingsState holds the settings that the peer has sent.
type PeerSettingsState struct {
	MaxStreams          int
	MaxHeadSize         int64
	MaxFrameSize        uint32
	InitialStreamWindow int64
}

// FrameBudgetState is the token bucket for control frames.
type FrameBudgetState struct {
	TokenCount          int
	RefillTime          monotime.Instant
	ExpectedUpdateCount int64
}

// GoAwayState is the progress of a graceful shutdown.
type GoAwayState struct {
	Stage          string // an element of goAwayStageNames
	StageStartTime monotime.Instant
	LastStreamID   uint32
}

var goAwayStageNames = []string{
	stageOpen: "", stageRequested: "requested", stageFirstGoAwaySent: "first_goaway_sent", stagePingAcked: "ping_acked", stageFinal: "final",
}

// DeliveryState records whether the client has received all responses.
type DeliveryState struct {
	IsComplete    bool
	ProgressTime  monotime.Instant
	IsUnreachable bool
}

// AdmissionState holds the counts that limit the use of an upstream connection.
type AdmissionState struct {
	ResetCount      int
	DiscardedBytes  int64
	LargestBodySize int64
}

// LivenessState is the progress of the check for an unresponsive upstream.
type LivenessState struct {
	HasWritten        bool
	WriteTime         monotime.Instant
	SuspectTime       monotime.Instant
	HostCheckTime     monotime.Instant
	IsHostFailing     bool
	IsAwaitingPingAck bool
	PingsSinceData    int
}

// StreamState is a Stream as plain data.
type StreamState struct {
	ID              uint32 // zero until a client's head is sent
	Err             *ErrorState
	IsPeerCancelled bool // if Err is set, the peer state is transport.PeerCancelled instead of transport.PeerClosed
	RelayedReset    *ResetState

	Send    StreamSendState
	Receive StreamReceiveState
	Client  *ClientStreamState // nil in a server
}

// StreamSendState is the sending side of a stream.
type StreamSendState struct {
	Head            []byte // an encoded header block
	IsHeadInterim   bool
	IsFinalHeadSent bool
	Unsent          []byte
	Trailers        []byte // an encoded header block
	TrailerSize     int64
	IsEndPending    bool
	IsEndSent       bool
	SentBytes       int64
	Window          int64
}

// StreamReceiveState is the receiving side of a stream.
type StreamReceiveState struct {
	RequestHead         *SectionState // nil in a client; may be nil in a server once the request has started
	IsFinalHeadReceived bool
	Chunks              [][]byte
	RemainingBytes      int64
	Trailers            *SectionState
	IsEndReceived       bool
	IsBodyConsumed      bool
	WithheldUntil       monotime.Instant

	WindowSize    int
	Window        int
	ConsumedBytes int
	IsWindowFixed bool
}

// ClientStreamState is the part of a stream that only a client uses.
type ClientStreamState struct {
	IsHeadRequest      bool
	ResponseHeads      []*SectionState // not yet read
	HasResponseHead    bool
	HasNonContinueHead bool

	IsExclusive  bool
	HeadSize     int64
	BodySize     int64
	IsGRPC       bool
	IsIdempotent bool
	Rejection    *ErrorState

	ReservedWindow  int64
	IsThrottled     bool
	IsLargeDownload bool
}

// SectionState is a request head, a response head or trailers, after validation.
type SectionState struct {
	Method          []byte
	Target          []byte
	Authority       []byte
	AcceptsTrailers bool
	Status          int
	Length          int64
	Fields          []message.FieldState
	Err             *ErrorState // the reason why a request must be rejected
}

// ResetState is the error code of a RST_STREAM frame. A pointer to an integer would lose the code
// NO_ERROR, which is zero, because gob decodes a pointer to zero as nil.
type ResetState struct{ Code uint32 }

// ErrorState is an error as plain data. At most one field other than Text is set.
type ErrorState struct {
	Text     string
	Sentinel string      // a name in sentinelErrors
	Reset    *ResetState // for a ResetError
	Message  *MessageErrorState
	Errno    uint32
}

// MessageErrorState is a *message.Error.
type MessageErrorState struct {
	Status int
	Text   string
}
