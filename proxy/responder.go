package proxy

import (
	"net/http"
	"strconv"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/rewrite"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

var locationName, retryAfterName = []byte("Location"), []byte("Retry-After")

// responder writes response heads to the client, and the bodies of the gateway's own responses. It
// tracks which heads have been written. It never waits; exchange.flushClient sends the buffered bytes.
type responder struct {
	*messages
	client message.Client
	waiter *socket.Waiter
	route  *compiledRoute

	readAhead *readAhead // nil until a slow client blocks the download

	contentLength   int64 // the length of the relayed response, or message.UnknownLength
	hasSentContinue bool
	hasStarted      bool // a final response head has been written to client
	isGRPC          bool // the upstream's response is a gRPC response
}

func (r *responder) init(m *messages, client message.Client, waiter *socket.Waiter) {
	r.messages, r.client, r.waiter, r.contentLength = m, client, waiter, message.UnknownLength
}

// forwardInterim sends the upstream's 1xx response. It drops a second 100 Continue,
// which a later attempt may receive, and any 1xx after the final head.
func (r *responder) forwardInterim() {
	isContinue := r.response.Status == http.StatusContinue
	if r.hasStarted || isContinue && r.hasSentContinue {
		return
	}
	r.hasSentContinue = r.hasSentContinue || isContinue
	if filter := r.route.responseRules.RemovalFilter(); filter != nil {
		r.response.Fields = r.response.Fields.Without(filter)
	}
	r.client.WriteHead(&r.response)
}

// forwardHead sends the upstream's final response head. It reports whether the
// body must be written to r.compressor instead of r.client.
func (r *responder) forwardHead() (isCompressed bool) {
	r.contentLength = r.response.Length
	r.rewriter.AddResponseHeaders(&r.response, r.waiter.Now(), r.route.responseRules)
	isCompressed = r.route.Compress != nil && r.compressor.Begin(r.route.Compress, &r.request, &r.response, r.client)
	r.writeFinalHead()
	return isCompressed
}

// flushBody sends buffered bytes of a started response while no relay is running. A later Flush reports
// any error.
func (r *responder) flushBody() {
	switch {
	case r.readAhead != nil && r.readAhead.sink != nil:
		_ = r.readAhead.sink.Deliver()
	case r.compressor.IsActive():
		_ = r.compressor.Flush()
	default:
		_ = r.client.Flush()
	}
}

// discardUnsent discards a started response if none of its bytes have been sent,
// so that another response can replace it.
func (r *responder) discardUnsent() {
	if r.hasStarted && r.client.DiscardResponse() {
		r.hasStarted = false
		r.compressor.Release()
		if r.readAhead != nil {
			r.readAhead.close()
		}
	}
}

// sendFailure reports f to the client if the protocol still allows that. Otherwise
// the response is left incomplete. retryAfter is used if f is failRateLimit.
func (r *responder) sendFailure(f *failure, retryAfter time.Duration) {
	switch version := r.request.Version; {
	case !hasStatusCodes(version):
	case r.request.IsGRPC() && (!r.hasStarted || r.isGRPC):
		if !relayStreamReset(r.client, f.cause) {
			r.sendGRPCError(f)
		}
	case !r.hasStarted:
		r.sendErrorPage(f, retryAfter)
	case !hasStreamFraming(version) && r.record.BytesOut == r.contentLength && !r.compressor.IsActive():
		// Only the upstream's end-of-stream marker is missing. The client has the
		// whole response, and closing could lose the next request that it has sent.
		r.client.End(nil)
	}
}

func (r *responder) sendErrorPage(f *failure, retryAfter time.Duration) {
	rewriter := &r.rewriter
	r.beginResponse(f.kind.status)
	r.addProxyStatus(f.kind.errorType)
	if f == failRateLimit {
		seconds := int64((retryAfter + time.Second - 1) / time.Second)
		r.addField(retryAfterName, rewriter.Commit(strconv.AppendInt(rewriter.Scratch, seconds, 10)))
	}
	r.sendBody(r.renderErrorPage(f))
}

// renderErrorPage returns the route's error page for f, or else a default one. The default page
// includes the cause only for a client error. Details about upstreams are in the log, under the
// request ID.
func (r *responder) renderErrorPage(f *failure) (contentType string, body []byte) {
	status := f.kind.status
	for _, page := range r.route.ErrorPages {
		if page.Status.Min <= status && status <= page.Status.Max {
			return page.ContentType, r.rewriter.ExpandErrorPage(page.Body)
		}
	}
	b := append(append(strconv.AppendInt(r.rewriter.Scratch, int64(status), 10), ' '), http.StatusText(status)...)
	if f.kind.source == sourceClient {
		b = append(append(b, ": "...), f.cause.Error()...)
	}
	return "text/plain; charset=utf-8", r.rewriter.Commit(append(b, '\n'))
}

// sendGRPCError ends a gRPC call with an error status. The status is sent in a
// trailers-only response or, if the response has started, in trailers.
func (r *responder) sendGRPCError(f *failure) {
	status := makeGRPCStatusFields(f)
	if r.hasStarted {
		r.client.End(status)
		return
	}
	r.beginResponse(http.StatusOK)
	r.response.Fields.Add(message.ContentType, []byte(message.GRPCType))
	r.addProxyStatus(f.kind.errorType)
	r.response.Fields = append(r.response.Fields, status...)
	r.sendOwnHead()
	r.client.End(nil)
	r.record.Status = f.kind.status // the log must not show the 200 as a success
}

// sendLastHopResponse responds to a request whose Max-Forwards is 0. TRACE gets
// 501, because echoing the request would expose the client's cookies to scripts.
func (r *responder) sendLastHopResponse() {
	if string(r.request.Method) == http.MethodOptions {
		r.beginResponse(http.StatusOK)
	} else {
		r.beginResponse(http.StatusNotImplemented)
	}
	r.addProxyStatus("proxy_internal_response")
	r.sendBody("", nil)
}

func (r *responder) sendContinue() {
	r.beginResponse(http.StatusContinue)
	r.client.WriteHead(&r.response)
	r.hasSentContinue = true
}

func (r *responder) sendRedirect(status int, location []byte) {
	r.beginResponse(status)
	r.addField(locationName, location)
	r.sendBody("", nil)
}

func (r *responder) sendPage(status int, contentType string, body []byte) {
	r.beginResponse(status)
	r.sendBody(contentType, body)
}

// beginResponse resets r.response for one of the gateway's own responses.
func (r *responder) beginResponse(status int) {
	r.response = message.Response{Status: status, Reason: r.rewriter.CopyString(http.StatusText(status)), Fields: r.response.Fields[:0]}
}

func (r *responder) addField(name, value []byte) {
	r.response.Fields = append(r.response.Fields, message.Field{Name: name, Value: value})
}

// addProxyStatus adds a Proxy-Status header (RFC 9209).
func (r *responder) addProxyStatus(errorType string) {
	value := append(append(r.rewriter.Scratch, rewrite.Product+"; error="...), errorType...)
	r.response.Fields.Add(message.ProxyStatus, r.rewriter.Commit(value))
}

// sendBody completes the response that beginResponse began. contentType may be empty.
func (r *responder) sendBody(contentType string, body []byte) {
	if contentType != "" {
		r.response.Fields.Add(message.ContentType, r.rewriter.CopyString(contentType))
	}
	if status := r.response.Status; status != http.StatusNoContent && status != http.StatusNotModified { // RFC 9110 §8.6
		r.response.Fields.Add(message.ContentLength, r.rewriter.Commit(strconv.AppendInt(r.rewriter.Scratch, int64(len(body)), 10)))
	}
	if string(r.request.Method) == http.MethodHead {
		body = nil
	}
	r.response.Length, r.record.BytesOut = int64(len(body)), int64(len(body))
	r.sendOwnHead()
	_ = r.client.Write(body) // Flush reports any error
	r.client.End(nil)
}

func (r *responder) sendOwnHead() {
	r.rewriter.AddResponseHeaders(&r.response, r.waiter.Now(), r.route.responseRules)
	r.writeFinalHead()
}

func (r *responder) writeFinalHead() {
	r.client.WriteHead(&r.response)
	r.hasStarted, r.record.Status = true, r.response.Status
}
