package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/replay"
)

// failure is the reason why a request or an attempt did not succeed.
type failure struct {
	kind  failureKind
	cause error
}

// failureKind determines the error response for a failure.
type failureKind struct {
	status    int
	errorType string // for the Proxy-Status header (RFC 9209 §2.3)
	source    failureSource
}

// failureSource is the party that caused a failure.
type failureSource uint8

const (
	sourceClient failureSource = iota
	sourceUpstream
	sourceGateway
)

// statusClientClosed is nginx's status 499. It is logged and never sent.
const statusClientClosed = 499

var (
	kindBadRequest      = makeRequestKind(http.StatusBadRequest)
	kindRequestTimeout  = makeRequestKind(http.StatusRequestTimeout)
	kindTooManyRequests = makeRequestKind(http.StatusTooManyRequests)
	kindClientClosed    = makeRequestKind(statusClientClosed)
	kindDenied          = failureKind{http.StatusForbidden, "http_request_denied", sourceClient}
	kindNoRoute         = failureKind{http.StatusNotFound, "destination_not_found", sourceClient}

	kindConnRefused        = failureKind{http.StatusBadGateway, "connection_refused", sourceUpstream}
	kindConnTerminated     = failureKind{http.StatusBadGateway, "connection_terminated", sourceUpstream}
	kindIncompleteResponse = failureKind{http.StatusBadGateway, "http_response_incomplete", sourceUpstream}
	kindMalformedResponse  = failureKind{http.StatusBadGateway, "http_protocol_error", sourceUpstream}
	kindHeadTooLarge       = failureKind{http.StatusBadGateway, "http_response_header_section_size", sourceUpstream}
	kindUnavailable        = failureKind{http.StatusServiceUnavailable, "destination_unavailable", sourceUpstream}
	kindConnectTimeout     = failureKind{http.StatusGatewayTimeout, "connection_timeout", sourceUpstream}
	kindResponseTimeout    = failureKind{http.StatusGatewayTimeout, "http_response_timeout", sourceUpstream}
	kindWriteTimeout       = failureKind{http.StatusGatewayTimeout, "connection_write_timeout", sourceUpstream}
	kindReadTimeout        = failureKind{http.StatusGatewayTimeout, "connection_read_timeout", sourceUpstream}

	kindAborted  = failureKind{http.StatusBadGateway, "connection_terminated", sourceGateway}
	kindInternal = failureKind{http.StatusInternalServerError, "proxy_internal_error", sourceGateway}
)

func makeRequestKind(status int) failureKind {
	return failureKind{status, "http_request_error", sourceClient}
}

// Failures with a constant cause. They are compared by pointer. Each timeout's message names its setting.
var (
	failHeadTimeout        = newFailure(kindRequestTimeout, "the request head took longer than limits.head_timeout")
	failClientReadStall    = newFailure(kindRequestTimeout, "reading the request body from the client stalled for limits.stall_timeout")
	failClientWriteStall   = newFailure(kindClientClosed, "writing the response to the client stalled for limits.stall_timeout")
	failHalfCloseStall     = newFailure(kindClientClosed, "the client half-closed its connection, and no data was transferred for limits.stall_timeout")
	failClientClosed       = newFailure(kindClientClosed, "the client closed its connection")
	failClientUnresponsive = newFailure(kindClientClosed, "the client's host has stopped acknowledging TCP segments")

	failRouteDenied = newFailure(kindDenied, "the client address is denied by the route's allow and deny lists")
	failRateLimit   = newFailure(kindTooManyRequests, "the client has exceeded the route's rate_limit")
	failConnLimit   = &failure{kindTooManyRequests, errConnLimit}

	failConnectTimeout       = newFailure(kindConnectTimeout, "no connection within connect_timeout")
	failDialInterrupted      = newFailure(kindConnectTimeout, "an upgrade interrupted the connection attempt, and connect_timeout has expired")
	failResponseTimeout      = newFailure(kindResponseTimeout, "no response within response_timeout")
	failUpstreamWriteStall   = newFailure(kindWriteTimeout, "writing the request to the upstream stalled for limits.stall_timeout")
	failUpstreamReadStall    = newFailure(kindReadTimeout, "reading the response body from the upstream stalled for limits.stall_timeout")
	failUpstreamUnresponsive = newFailure(kindWriteTimeout, "the upstream's host has stopped acknowledging TCP segments")
	failChecksUnanswered     = newFailure(kindResponseTimeout, "the upstream has stopped responding to its health checks")
	failUpstreamClosed       = newFailure(kindConnTerminated, "the upstream closed the connection without a response")
	failDiscarded408         = newFailure(kindConnTerminated, "the upstream responded with status 408 on a reused connection")
	failDiscarded503         = newFailure(kindUnavailable, "the upstream responded with status 503")

	failDrainAbort    = newFailure(kindAborted, "the deadline of the upstream's drain expired")
	failShutdownAbort = newFailure(kindAborted, "aborted at the deadline of the gateway's shutdown")
	failIdleCallAbort = newFailure(kindAborted, "ended before its first message so that the client reconnects (reconnect_streams)")

	failRejectedConnAbort  = newFailure(kindAborted, "aborted shutdown.timeout after a reload whose config rejects the connection")
	failDeniedRequestAbort = newFailure(kindAborted, "aborted shutdown.timeout after a reload whose routes deny the request")
)

func newFailure(kind failureKind, text string) *failure { return &failure{kind, errors.New(text)} }

// newRequestFailure converts an error from reading the request.
func newRequestFailure(err error) *failure {
	if messageErr, ok := errors.AsType[*message.Error](err); ok {
		return &failure{makeRequestKind(messageErr.Status), err}
	}
	switch {
	case errors.Is(err, replay.ErrUnreadable):
		return &failure{kindInternal, err}
	case errors.Is(err, io.ErrUnexpectedEOF):
		return newFailure(kindBadRequest, "the request ended before it was complete")
	default:
		return &failure{kindClientClosed, err}
	}
}

// newResponseHeadFailure converts an error from reading a response head.
func newResponseHeadFailure(err error) *failure {
	_, isRejected := errors.AsType[*http2.RejectedError](err)
	switch {
	case err == io.EOF:
		return failUpstreamClosed
	case isRejected:
		return newRequestFailure(err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return newResponseFailure(err, kindIncompleteResponse)
	default:
		return newResponseFailure(err, kindConnTerminated)
	}
}

// newResponseFailure converts an error from reading a response. The result has
// connKind if err is a connection error and not an invalid message.
func newResponseFailure(err error, connKind failureKind) *failure {
	messageErr, isMessageErr := errors.AsType[*message.Error](err)
	switch {
	case errors.Is(err, http2.ErrUnprocessed):
		return &failure{connKind, err}
	case !isMessageErr:
		return &failure{connKind, fmt.Errorf("the upstream connection failed: %w", err)}
	case messageErr.Status == http.StatusRequestHeaderFieldsTooLarge:
		return &failure{kindHeadTooLarge, fmt.Errorf("response too large: %w", err)}
	default:
		return &failure{kindMalformedResponse, fmt.Errorf("malformed response: %w", err)}
	}
}
