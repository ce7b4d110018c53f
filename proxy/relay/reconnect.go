package relay

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/streamframe"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream"
)

// This file ends long-lived streams so that their clients reconnect. There are three kinds:
// WebSockets, event streams and declared streams. A declared stream is a response on a route with
// reconnect_streams.
//
// These streams may never end, so a drain or a shutdown does not wait for them. The relay ends each
// stream at a message boundary.

const (
	// reconnectJitter is the period over which an upstream's streams are ended, so
	// that their clients do not all reconnect at once.
	reconnectJitter = 2 * time.Second
	// reconnectMargin is reserved before an abort deadline, for a stream to reach a boundary.
	reconnectMargin = 250 * time.Millisecond
)

// TrackStream starts tracking message boundaries if resp is a WebSocket or an
// event stream. For an upgrade, call StartTunnel first.
func (r *Relay) TrackStream(req *message.Request, resp *message.Response) {
	if resp.IsWebSocket() || !r.isTunnel && isEventStream(resp.Fields) {
		r.setStream(newStreamState(isFromEventSource(req, resp.Status)))
	}
}

func (r *Relay) setStream(s *StreamState) {
	switch r.stream = s; {
	case r.isTunnel:
		r.Download.tracker, r.Upload.tracker = &s.ToClient, &s.ToUpstream
	case s.Declared != nil:
		r.Download.tracker = s.selectTracker()
	case s.FromEventSource:
		r.Download.tracker = streamframe.ResumePointTracker{SSETracker: &s.Events}
	}
}

// IsStream reports whether the response is a WebSocket, an event stream or a declared stream.
func (r *Relay) IsStream() bool { return r.stream != nil }

// CanReconnect reports whether StopAtBoundary may be called: the client would
// reconnect, and the relay is not stopping yet.
func (r *Relay) CanReconnect() bool {
	s := r.stream
	return s != nil && (r.isTunnel || s.Declared != nil || s.FromEventSource && s.Events.Resumable) && !r.Download.isStopping
}

// GetReconnectTime returns when to call StopAtBoundary, or zero if nothing requires a reconnect.
// announcedAt is when the upstream announced its shutdown, or zero. deadline is the deadline of a
// drain or of the gateway's shutdown, or zero.
func (r *Relay) GetReconnectTime(announcedAt time.Time, deadline upstream.DrainDeadline) (reconnectAt time.Time) {
	s, hasDeadline := r.stream, !deadline.AbortAt.IsZero()
	if !announcedAt.IsZero() {
		reconnectAt = s.applyJitter(announcedAt, announcedAt.Add(reconnectJitter))
	}
	if hasDeadline {
		end := transport.Earliest(deadline.ReconnectAt.Add(reconnectJitter), deadline.AbortAt.Add(-reconnectMargin))
		if at := s.applyJitter(transport.Earliest(deadline.ReconnectAt, end), end); reconnectAt.IsZero() || at.Before(reconnectAt) {
			reconnectAt = at
		}
	}
	switch {
	case reconnectAt.IsZero() || s.Declared == nil || !reconnectAt.Before(s.Declared.NotBefore.ToTime()):
		return reconnectAt
	case hasDeadline:
		return transport.Earliest(s.Declared.NotBefore.ToTime(), deadline.AbortAt)
	default:
		return s.Declared.NotBefore.ToTime()
	}
}

// StopAtBoundary makes the download stop at its next message boundary.
func (r *Relay) StopAtBoundary() { r.Download.isStopping = true }
