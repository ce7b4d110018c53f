package handover

import (
	"github.com/ebbgate/ebbgate/proxy/assets"
	"github.com/ebbgate/ebbgate/proxy/buffering"
	"github.com/ebbgate/ebbgate/proxy/byterange"
	"github.com/ebbgate/ebbgate/proxy/compress"
	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/readahead"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/rewrite"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// This file defines the state of a request that is handed over while it is in progress.

// Phase is the step at which an exchange was suspended. The values must not change.
type Phase string

// The phases of an exchange that has no [Forwarding].
const (
	PhaseDiscardingBody Phase = "discarding_body"
	PhaseSendingAsset   Phase = "sending_asset"
	PhaseSendingSpool   Phase = "sending_spool"
	PhaseFlushing       Phase = "flushing"
)

// The phases of an exchange that has a [Forwarding].
const (
	PhaseBuffering        Phase = "buffering"
	PhaseQueued           Phase = "queued"
	PhaseConnecting       Phase = "connecting"
	PhaseConnected        Phase = "connected"
	PhaseAwaitingResponse Phase = "awaiting_response"
	PhaseSavingMiss       Phase = "saving_miss"
	PhaseRelaying         Phase = "relaying"
)

// ExchangeState is a suspended request and its response.
type ExchangeState struct {
	Phase       Phase
	SuspendedAt monotime.Instant
	// Route is the position of the exchange's route in Group.Routes, starting at 1. It is zero in
	// PhaseFlushing, which needs no rules. It is also zero for an exchange from format 1, which gets
	// its rules from the importing process's config.
	Route     int
	Request   *Request // nil if the head has been released, which is possible only in PhaseRelaying
	Response  Response
	Record    LogRecord
	Monitor   ClientMonitor
	Failure   *Failure // nil unless the exchange has failed, and is sending its last bytes
	Rewriter  rewrite.State
	Limits    RequestLimits
	Failovers []DrainFailover
	Shutdown  *Shutdown // set if the routes of a new config have denied the request

	Forwarding *Forwarding
	Relay      *relay.State // nil before the request is written, and after the last byte is read
	Compressor *compress.State
	ReadAhead  *ReadAhead
	Asset      *Asset
}

// Request is a request head, as it is sent to an upstream.
type Request struct {
	Method, Target, Host []byte
	Version              string
	Fields               []message.FieldState
	Length               int64
	Upgrade              []byte
	AcceptsTrailers      bool
}

// Response describes the heads that have been written to the client.
type Response struct {
	HasSentContinue bool
	HasStarted      bool  // the final head has been written
	ContentLength   int64 // the upstream's length of the body, or message.UnknownLength
	IsGRPC          bool
	GRPCStatus      []byte // the grpc-status of a response that has only a head
}

// ClientMonitor holds what is known about a client that may have disconnected or stalled. Zero times
// are unset.
type ClientMonitor struct {
	ForwardedAt         monotime.Instant
	ClosedBeforeSendAt  monotime.Instant
	ClosedAfterSendAt   monotime.Instant
	WasQueued           bool
	HasProbedBeforeSend bool
	HasProbedAfterSend  bool
	Probes              *ProbeSeries
	AckWait             *AckWait

	ProgressBytes int64
	ProgressAt    monotime.Instant
}

// ProbeSeries is the state of probing a client before its request is sent.
type ProbeSeries struct {
	RemainingCount int // includes a probe whose acknowledgement is awaited
	NextAt         monotime.Instant
}

// AckWait is the state of waiting for the client's TCP acknowledgements.
type AckWait struct {
	AckedBytes int64
	Deadline   monotime.Instant
}

// Failure is the reason why an exchange did not succeed.
type Failure struct {
	Sentinel  string // the name of a failure that package proxy compares by pointer, or empty
	Status    int
	ErrorType string
	Source    string // "client", "upstream" or "gateway"
	Cause     *http2.ErrorState
}

// Forwarding is the state of the retry loop.
type Forwarding struct {
	Lease           upstream.LeaseSnapshot
	Settings        *PoolSettings // nil for an exchange from format 1
	SendCount       int           // attempts that count toward retry.sends
	IsRepeatable    bool
	RequiresNewConn bool
	HasFailedOver   bool // an attempt has ended because its upstream was unresponsive
	Auth            ConnAuth
	// FirstDialDeadline is the deadline of the first dial that a suspension interrupted in this attempt.
	// It is zero except in PhaseConnecting.
	FirstDialDeadline monotime.Instant

	Body     *replay.BodyState         // nil if ExchangeState.Request is nil
	Receiver *buffering.State          // set in PhaseBuffering
	Upstream *upstreamconn.StreamState // set from PhaseConnected on
	Range    *RangeResume              // nil unless a range request can continue the response
}

// RangeResume is the state for completing a truncated response with a range request.
type RangeResume struct {
	Response     byterange.State // describes the response that the client is receiving
	RelayedBytes int64           // body bytes that finished attempts have relayed
	WasRequested bool
	IsPending    bool // ExchangeState.Request is a range request whose response has not been accepted
}

// ReadAhead is the state of a download whose client has been slow.
type ReadAhead struct {
	Sink       *readahead.State // nil unless the download has read ahead
	File       fdtable.Index    // the spool of Sink
	IsStream   bool
	IsReserved bool
	HasWarned  bool
}

// Asset is the state of an exchange that records an asset, or that recovers from a miss.
type Asset struct {
	Recorder     *assets.RecorderState
	Copy         *assets.CopyState
	Miss         *assets.MissState
	MissDeadline monotime.Instant // for PhaseSavingMiss
	HasClaim     bool             // another release is asked after the current attempt
}
