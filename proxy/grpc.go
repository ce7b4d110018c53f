package proxy

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/rewrite"
)

// gRPC status codes.
const (
	grpcUnknown           = 2
	grpcInvalidArgument   = 3
	grpcDeadlineExceeded  = 4
	grpcNotFound          = 5
	grpcPermissionDenied  = 7
	grpcResourceExhausted = 8
	grpcUnimplemented     = 12
	grpcInternal          = 13
	grpcUnavailable       = 14
	grpcDataLoss          = 15
	grpcUnauthenticated   = 16
)

const grpcStatusName, grpcTimeoutName = "grpc-status", "grpc-timeout"

// makeGRPCStatusFields returns the grpc-status and grpc-message fields for f. As in an error page, the
// cause is included only for a client error.
func makeGRPCStatusFields(f *failure) message.Fields {
	text := f.kind.errorType
	if f.kind.source == sourceClient {
		text = f.cause.Error()
	}
	return message.Fields{
		{Name: []byte(grpcStatusName), Value: []byte(strconv.Itoa(toGRPCCode(f.kind.status)))},
		{Name: []byte("grpc-message"), Value: []byte(url.PathEscape(rewrite.Product + ": " + text))},
	}
}

// grpcReconnectStatus has the trailers that end a stream and make its client reconnect. Clients treat
// UNAVAILABLE as transient, and they get the same code when a server shuts down.
var grpcReconnectStatus = makeGRPCStatusFields(&failure{kind: kindAborted})

// isIdleCallAbort reports whether the failure f is the abort of an idle streaming call by a drain or a
// shutdown. The gRPC call req counts as an idle stream if it has no grpc-timeout and the upstream has
// been sent at least one byte of it. Many servers send no response head before the first message, so
// only the missing timeout distinguishes an idle stream from a slow unary call.
func isIdleCallAbort(f *failure, req *message.Request, stream message.Upstream) bool {
	return (f == failDrainAbort || isShutdownAbort(f)) && req.IsGRPC() && stream.SentBytes() > 0 && req.Fields.FindByName(grpcTimeoutName) == nil
}

func toGRPCCode(httpStatus int) int {
	switch httpStatus {
	case http.StatusForbidden:
		return grpcPermissionDenied
	case http.StatusNotFound, http.StatusNotImplemented:
		return grpcUnimplemented
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return grpcDeadlineExceeded
	case http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge, http.StatusTooManyRequests:
		return grpcResourceExhausted
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		return grpcUnavailable
	default:
		return grpcInternal
	}
}

// parseGRPCCode returns the gRPC status code with which a call ended. If the response has no
// grpc-status field, it returns 0, which is the code of the status OK.
func parseGRPCCode(resp *message.Response, trailers message.Fields) (code int) {
	if status := cmp.Or(trailers.FindByName(grpcStatusName), resp.Fields.FindByName(grpcStatusName)); status != nil {
		code, _ = strconv.Atoi(string(status.Value))
	}
	return code
}

// isGRPCServerError reports whether google.rpc.Code maps code to a 5xx other than 501. It returns
// false if the client's deadline caused the error.
func isGRPCServerError(code int, m *messages) bool {
	switch code {
	case grpcUnknown, grpcDeadlineExceeded, grpcInternal, grpcUnavailable, grpcDataLoss:
		return !isCausedByClientDeadline(code, m.request.Fields, time.Since(m.record.Start))
	}
	return false
}

// isGRPCClientError reports whether google.rpc.Code maps code to a 4xx or to 501. It returns false for
// CANCELLED, because the client itself cancels a call.
func isGRPCClientError(code int) bool {
	return code == grpcInvalidArgument || code >= grpcNotFound && code <= grpcUnimplemented || code == grpcUnauthenticated
}

var grpcTimeoutUnits = map[byte]time.Duration{
	'H': time.Hour, 'M': time.Minute, 'S': time.Second, 'm': time.Millisecond, 'u': time.Microsecond, 'n': time.Nanosecond,
}

// DEADLINE_EXCEEDED is always attributed to the client's deadline if it arrives within
// minDeadlineMargin of that deadline.
const minDeadlineMargin = time.Second

// isCausedByClientDeadline reports whether a call's error code results from the request's
// grpc-timeout. elapsed is the duration of the call. Such an error does not indicate an unhealthy
// upstream.
//
// After the deadline, any code counts, because a handler may report an expired deadline with any code.
// DEADLINE_EXCEEDED also counts once half of the timeout has passed, or within minDeadlineMargin of
// the deadline. An earlier DEADLINE_EXCEEDED comes from a timeout within the upstream.
func isCausedByClientDeadline(code int, requestFields message.Fields, elapsed time.Duration) bool {
	field := requestFields.FindByName(grpcTimeoutName)
	if field == nil || len(field.Value) == 0 {
		return false
	}
	unitIndex := len(field.Value) - 1
	unitCount, isValid := message.ParseDecimal(field.Value[:unitIndex])
	unit := grpcTimeoutUnits[field.Value[unitIndex]]
	if !isValid || unit == 0 { // the upstream may have rejected the malformed header
		return true
	}
	if code == grpcDeadlineExceeded {
		elapsed += max(elapsed, minDeadlineMargin)
	}
	return int64(elapsed/unit) >= unitCount
}
