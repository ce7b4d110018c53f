package proxy

import (
	"cmp"
	"net/http"
	"sync"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/byterange"
	"github.com/ebbgate/ebbgate/proxy/compress"
	"github.com/ebbgate/ebbgate/proxy/grpcframe"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/rewrite"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream"
)

// exchange is one request and its response, over all attempts. It is accessed only by the task
// that serves it.
//
// Exchanges are pooled. Add per-request fields to exchangeState, which is zeroed
// between requests. The other fields keep their memory, and each is reinitialized
// before it is used.
type exchange struct {
	messages
	lease            upstream.Lease
	body             replay.Body        // the request body, buffered for retries
	responseMetadata byterange.Metadata // for rangeResume

	exchangeState
}

// messages is the part of an exchange that it shares with its responder.
type messages struct {
	request    message.Request
	response   message.Response
	record     accesslog.Record
	rewriter   rewrite.Rewriter
	compressor compress.Stream // active while the response body passes through it
}

// exchangeConn is the interface through which an exchange uses its client connection.
type exchangeConn interface {
	// getShutdown returns the shutdown that applies to the exchange, or nil.
	getShutdown() *shutdown
	// shouldSuspend reports whether x must stop for a handover instead of waiting.
	shouldSuspend(x *exchange) bool
	// getSocket returns the client's socket, to inspect its TCP state.
	getSocket() *socket.Conn
	// getGRPCBudget returns the memory budget that the connection's gRPC calls share.
	getGRPCBudget() *grpcframe.Budget
}

var exchangePool = sync.Pool{New: func() any {
	x := new(exchange)
	x.rewriter = rewrite.Rewriter{Request: &x.request, Record: &x.record}
	return x
}}

// newExchange returns an exchange in phaseRequest. Call run next.
func newExchange(conn exchangeConn, p *peer, waiter *socket.Waiter, client message.Client) *exchange {
	p.exchangeCount.Add(1)
	x := exchangePool.Get().(*exchange)
	x.conn, x.server, x.peer, x.waiter, x.client = conn, p.listener.server, p, waiter, client
	attempts := x.record.Attempts[:0]
	x.record = accesslog.Record{} // zeroing in place is cheaper than copying a literal
	x.record.Start, x.record.Client, x.record.Attempts = waiter.Now(), p.Addr, attempts
	x.rewriter.Reset(p.tls != nil)
	x.responder.init(&x.messages, client, waiter)
	x.monitor.init(conn, client, waiter)
	x.setRoute(&x.server.router.unmatchedRoute)
	return x
}

// run calls serve, which reads the request and either responds or selects a pool. run then forwards
// the request to that pool. If the exchange is suspended or parked, run returns it. Otherwise run
// frees it, and returns nil.
func (x *exchange) run(serve func(*exchange) *failure) (suspended *exchange) {
	defer func() {
		if suspended == nil {
			x.free()
		}
	}()
	f := serve(x)
	// Forwarding from here keeps the stack short during a wait. After a task switch, the processor
	// mispredicts the return from each frame.
	if f == nil && x.isWaitingForUpstream() {
		f = x.forward()
	}
	if x.asset != nil && f != failSuspended {
		f = x.asset.finish(f)
	}
	if x.responder.readAhead != nil && f != failSuspended {
		f = x.responder.readAhead.finish(f)
	}
	if f != failSuspended {
		f = x.finish(f)
	}
	// An incomplete head stays in the connection's buffer, and a new exchange parses it again.
	if f == failSuspended && x.phase != phaseRequest {
		if !x.isSuspended() {
			x.waiter.MarkInFlight()
		}
		return x
	}
	return nil
}

// serve routes an HTTP request whose head is in x.request.
func (x *exchange) serve() *failure {
	x.requestKinds = x.request.Fields.Kinds()
	x.rewriter.SetRequestID(x.requestKinds)
	x.rewriter.SetForwardedHeaders(&x.peer.Peer, x.server.cfg, x.requestKinds)
	// A trusted proxy's certificate is not its client's, so only the proxy can supply Client-Cert.
	if info := x.peer.tls; info != nil && len(info.clientChain) > 0 && !x.peer.IsTrusted {
		x.rewriter.AddClientCert(info.clientChain[0])
	}
	tlsManager := x.server.options.TLS
	if tlsManager != nil && (x.responder.serveACMEChallenge(tlsManager) || x.responder.redirectToHTTPS(x.peer, x.server.router)) {
		return nil
	}
	if canaries := x.server.pools.GetCanaryIndex(); canaries != nil && x.rewriter.BeginRelease(canaries) {
		x.responder.sendRedirect(http.StatusFound, expandLocation(&x.rewriter, config.Template{{Placeholder: config.PlaceholderTarget}}))
		return nil
	}
	return x.routeRequest()
}

// finish flushes the response, or reports f to the client, and logs the request. It returns
// failSuspended or nil.
func (x *exchange) finish(f *failure) *failure {
	if x.failovers != nil {
		x.failovers.fail(f, &x.record)
	}
	if x.record.ID == nil {
		x.rewriter.SetRequestID(x.request.Fields.Kinds())
	}
	if f == nil || f.kind != kindClientClosed {
		if f != nil && x.phase != phaseFlushing {
			x.responder.sendFailure(f, x.limits.retryAfter)
		}
		x.enterPhase(phaseFlushing)
		if f = x.combineFailures(f, x.flushClient()); f == failSuspended {
			return f
		}
	}
	x.logRequest(f)
	return nil
}

// combineFailures returns the exchange's failure after a step that sends its last bytes. Only the first
// failure is logged, so earlier takes precedence over the step's result. If the step was suspended,
// earlier is stored for resume.
func (x *exchange) combineFailures(earlier, result *failure) *failure {
	if result == failSuspended {
		x.suspension.failure = earlier
		return failSuspended
	}
	return cmp.Or(earlier, result)
}

// flushClient waits until all buffered response bytes are sent.
func (x *exchange) flushClient() *failure {
	for {
		switch err := x.client.Flush(); {
		case err == nil:
			return nil
		case err != transport.ErrWouldBlock:
			return &failure{kindClientClosed, err}
		}
		if f := x.waitForClient(failClientWriteStall); f != nil {
			return f
		}
	}
}

// free releases the exchange's resources and returns it to the pool.
func (x *exchange) free() {
	if x.phase.hasLease() { // only after a panic
		x.releaseLease(upstream.NotUpstreamError, nil, false)
	}
	if x.responder.readAhead != nil { // only after a panic or a handover
		x.responder.readAhead.close()
	}
	if x.asset != nil {
		x.asset.close()
	}
	x.compressor.Release()
	x.limits.releaseConnSlot(x.record.Client)
	x.peer.exchangeCount.Add(-1)
	x.exchangeState = exchangeState{}
	exchangePool.Put(x)
}
