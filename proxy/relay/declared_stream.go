package relay

import (
	"bytes"
	"net/http"
	"strings"
	"time"

	"github.com/ebbgate/ebbgate/proxy/byterange"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/streamframe"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// With reconnect_streams, a route declares that its clients reopen streams. A response on such a route
// is called a declared stream. The relay can end it even if nothing in the response shows that the
// client would reconnect.

// minStreamAge is how long a response must have run before it is treated as endless. An unknown length
// alone is not enough, because many short responses have one, including every unary gRPC response.
const minStreamAge = 2 * time.Second

// DeclareStream allows the relay to end a response of unknown length so that its client reconnects. It
// does nothing if the head shows that the response is finite. Call it after TrackStream. isGRPC
// indicates whether the client can be sent a gRPC status.
func (r *Relay) DeclareStream(req *message.Request, resp *message.Response, isGRPC bool) {
	if r.isTunnel || resp.Status != http.StatusOK || r.stream == nil && isDocument(resp.Fields) {
		return
	}
	declared := &DeclaredStream{Framing: selectFraming(resp.Fields), NotBefore: monotime.FromTime(r.Download.waiter.Now().Add(minStreamAge))}
	switch {
	case isGRPC:
		declared.Framing, declared.Ending = framingLengthPrefix, endingGRPCStatus
	case declared.Framing == framingEvents && isSuccessfulGET(req.Method, resp.Status):
		declared.Ending, declared.NotBefore = endingNormal, 0
	}
	if r.stream == nil {
		r.stream = newStreamState(false)
	}
	r.stream.Declared = declared
	r.setStream(r.stream)
}

// DeclareImported is DeclareStream for an event stream that was imported from a process without
// reconnect_streams. That process tracked event boundaries only if the client was an EventSource, so
// the framing of any other stream is unknown.
func (s *StreamState) DeclareImported(status int) {
	switch {
	case s.Declared != nil || status != http.StatusOK:
	case s.FromEventSource:
		s.Declared = &DeclaredStream{Framing: framingEvents, Ending: endingNormal}
	default:
		s.Declared = &DeclaredStream{Framing: framingUnknown, Ending: endingTruncated}
	}
}

// isDocument reports whether a response is a page or a file, which a client would not request again.
func isDocument(fields message.Fields) bool {
	disposition := fields.FindByName("Content-Disposition")
	return fields.Kinds()&byterange.ValidatorHeaders != 0 || message.EqualFold(fields.GetMediaType(), "text/html") ||
		disposition != nil && bytes.HasPrefix(bytes.ToLower(disposition.Value), []byte("attachment"))
}

func selectFraming(fields message.Fields) framing {
	mediaType := strings.ToLower(string(fields.GetMediaType()))
	baseType, _, _ := strings.Cut(mediaType, "+")
	switch {
	case fields.Find(message.ContentEncoding) != nil:
		return framingUnknown
	case mediaType == eventStreamType:
		return framingEvents
	case baseType == message.GRPCType, baseType == "application/grpc-web", baseType == "application/connect":
		return framingLengthPrefix
	case strings.HasPrefix(mediaType, "text/"), strings.Contains(mediaType, "json"):
		return framingLines
	default:
		return framingUnknown
	}
}

// selectTracker returns the tracker for the framing of s.Declared.
func (s *StreamState) selectTracker() streamframe.Tracker {
	switch d := s.Declared; d.Framing {
	case framingEvents:
		return &s.Events
	case framingLines:
		return &d.Lines
	case framingLengthPrefix:
		return &d.Messages
	default:
		return streamframe.UnframedTracker{}
	}
}
