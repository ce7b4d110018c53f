package proxy

import (
	"errors"
	"net/http"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// startRelay sends the upstream's final response head to the client, and enters phaseRelaying.
// responseKinds holds the kinds of fields in that head.
func (x *exchange) startRelay(responseKinds message.Kinds) {
	req, resp, stream, r := &x.request, &x.response, x.attempt.stream, &x.attempt.relay
	x.rangeResume.metadata = nil
	if x.isRepeatable && isResumable(req, responseKinds) {
		x.responseMetadata.Capture(resp) // before the head is edited or its buffer is reused
		x.rangeResume.metadata = &x.responseMetadata
	}
	x.responder.isGRPC = hasStreamFraming(req.Version) && resp.Fields.HasGRPCType()
	x.rewriter.RecordUpstream(resp, x.pool, &x.lease)

	hasKnownLength := resp.Length != message.UnknownLength
	enableChunkingForTrailers(req, resp)
	var body message.Source = stream
	if x.asset != nil {
		body = x.asset.wrapBody(body)
	}
	r.StartDownload(body, x.client, resp.Length, hasKnownLength, x.waiter)
	if resp.Upgrade != nil {
		r.StartTunnel(x.client)
		x.server.tunnelCount.Add(1)
	}
	if !hasKnownLength {
		r.TrackStream(req, resp)
		if x.route.ReconnectStreams {
			r.DeclareStream(req, resp, x.responder.isGRPC)
		}
		if needsCloseNotify(resp, x.pool) {
			upstreamconn.RequireCloseNotify(stream)
		}
		if x.responder.isGRPC {
			r.AlignGRPCMessages(x.conn.getGRPCBudget())
		}
	}
	if isCompressed := x.responder.forwardHead(); isCompressed {
		r.CompressDownload(&x.compressor)
	}
	x.enterPhase(phaseRelaying)
}

// needsCloseNotify reports whether a TLS upstream must send close_notify at the end of a tunnel or of
// a response of unknown length. If a body ends when its connection closes, only close_notify shows
// that the body is complete (RFC 9112 §9.8). A WebSocket has a Close frame instead.
//
// close_notify is never required from a client, because common clients omit it. Treating that as an
// error would reset the upstream connection, and the upstream would discard a complete upload.
func needsCloseNotify(resp *message.Response, pool *config.Pool) bool {
	return !pool.TLS.IgnoreUnexpectedEOF && !resp.IsWebSocket()
}

// runRelay copies both bodies until the exchange no longer needs the upstream. The end of the response
// may then still be buffered for the client.
func (x *exchange) runRelay() *failure {
	r := &x.attempt.relay
	// A pause does not wait for a lease that is marked as streaming. An event stream is marked only if
	// its request is safe, such as a GET. Any other request may still be modifying the application's
	// data.
	if r.IsTunnel() || r.IsStream() && x.request.IsSafe() {
		x.lease.MarkStreaming()
	}
	stallTimeout := x.server.cfg.Limits.StallTimeout
	uploadPolicy := selectUploadPolicy(x.response.Status, x.responder.isGRPC, x.auth.isInHandshake)
	if x.responder.readAhead != nil {
		x.responder.readAhead.attachSink()
	}
	for {
		if r.Copy(); r.Download.IsThrottled() && !r.IsTunnel() && x.responder.readAhead == nil {
			x.responder.readAhead = &readAhead{x: x}
		}
		if x.responder.readAhead != nil {
			x.responder.readAhead.update()
		}
		if outcome, err := r.Outcome(uploadPolicy); outcome != relay.Running {
			return x.finishRelay(outcome, err)
		}
		x.body.DisableReplay() // the response head has been flushed

		deadline, onTimeout := x.attempt.getStallDeadline(x.client, stallTimeout, x.waiter)
		if x.responder.readAhead != nil {
			deadline, onTimeout = x.responder.readAhead.limitDeadline(deadline, onTimeout)
		}
		if r.CanReconnect() && hasReconnectReason(&x.lease, x.conn) {
			drainDeadline, _ := x.getDrainDeadline()
			switch reconnectAt := r.GetReconnectTime(x.lease.ReconnectSince(), drainDeadline); {
			case reconnectAt.IsZero():
			case !x.waiter.Now().Before(reconnectAt):
				r.StopAtBoundary()
				continue
			case reconnectAt.Before(deadline):
				deadline, onTimeout = reconnectAt, nil
			}
		}
		wakeAt, f := x.checkInterrupts(deadline, onTimeout)
		if f == nil {
			wakeAt, f = x.attempt.checkLiveness(x.conn.getSocket(), stallTimeout, x.waiter.Now(), wakeAt)
		}
		switch {
		case f != nil:
			return f
		case x.trySuspend() || x.tryPark(wakeAt):
			return failSuspended
		}
		x.waiter.Wait(wakeAt)
	}
}

// hasReconnectReason reports whether the upstream is being drained, or the upstream or the gateway is
// shutting down. The test is cheaper than computing a reconnect time after every message of a stream.
func hasReconnectReason(lease *upstream.Lease, conn exchangeConn) bool {
	return lease.DrainDeadline() != nil || !lease.ReconnectSince().IsZero() || conn.getShutdown() != nil
}

// selectUploadPolicy returns whether the upload of the request body must finish once a response has
// arrived.
func selectUploadPolicy(status int, isGRPC, isInAuthHandshake bool) relay.UploadPolicy {
	switch {
	case isInAuthHandshake: // the handshake's next request must reuse both connections
		return relay.UploadRequired
	case status >= http.StatusMultipleChoices:
		return relay.UploadOptional
	case isGRPC: // a call ends with its status
		return relay.UploadUntilResponseEnds
	default:
		return relay.UploadRequired
	}
}

// finishRelay handles the final outcome of the relay, and its error.
func (x *exchange) finishRelay(outcome relay.Outcome, err error) *failure {
	switch r := &x.attempt.relay; outcome {
	case relay.StoppedAtBoundary:
		for deadline, isDone := r.TryEndStream(grpcReconnectStatus, true); !isDone; {
			f := x.wait(deadline, nil)
			if f == failSuspended {
				return f
			}
			deadline, isDone = r.TryEndStream(grpcReconnectStatus, f == nil)
		}
	case relay.DownloadReadFailed:
		if x.monitor.ackWait != nil { // the wait below was suspended, and a handover keeps only the text of err
			err = tlsconn.ErrNoCloseNotify
		}
		// Some upstreams omit close_notify after a complete stream. The client's connection is reset
		// in any case. A reset discards unacknowledged bytes, so first wait until the client has
		// acknowledged them.
		if r.IsTunnel() && errors.Is(err, tlsconn.ErrNoCloseNotify) {
			if f := x.monitor.waitUntilAcked(x.server.cfg.Limits.StallTimeout, x.waitIgnoringClient); f == failSuspended {
				return f
			}
		}
		return newResponseFailure(err, kindIncompleteResponse)
	case relay.DownloadWriteFailed:
		return &failure{kindClientClosed, err}
	case relay.UploadReadFailed:
		return newRequestFailure(err)
	}
	return nil
}

// closeRelay closes the relay, and decrements s.tunnelCount if it is a tunnel.
func (a *attempt) closeRelay(s *Server) {
	if a.relay.IsTunnel() {
		s.tunnelCount.Add(-1)
	}
	a.relay.Close()
}

// getStallDeadline returns when the relay counts as stalled, and the failure to report at that time.
// The timeout applies while bytes are buffered, or while part of a body of known length is missing. A
// body of unknown length may be idle for as long as both connections are open.
func (a *attempt) getStallDeadline(client message.Client, stallTimeout time.Duration, waiter *socket.Waiter) (time.Time, *failure) {
	reason, since := a.relay.WaitReason()
	var onStall *failure
	switch {
	case reason == relay.WaitDownloadWrite:
		onStall = failClientWriteStall
	case reason == relay.WaitUploadWrite:
		onStall = failUpstreamWriteStall
	case reason == relay.WaitUploadRead:
		onStall = failClientReadStall
	case reason == relay.WaitDownloadRead:
		onStall = failUpstreamReadStall
	case client.PeerState() != transport.PeerOpen:
		onStall = failHalfCloseStall
	default:
		return waiter.Now().Add(maxWait), nil
	}
	return since.Add(stallTimeout), onStall
}

// checkLiveness returns a failure if a peer's host has stopped acknowledging TCP
// segments. Otherwise it returns wakeAt, or the time of the next check if that is earlier.
func (a *attempt) checkLiveness(clientSock *socket.Conn, stallTimeout time.Duration, now, wakeAt time.Time) (time.Time, *failure) {
	switch nextAt, abortedSock := a.relay.CheckLiveness(now, stallTimeout, clientSock, upstreamconn.GetSocket(a.stream)); {
	case abortedSock == clientSock:
		return wakeAt, failClientUnresponsive
	case abortedSock != nil:
		return wakeAt, failUpstreamUnresponsive
	case nextAt.IsZero():
		return wakeAt, nil
	default:
		return transport.Earliest(wakeAt, nextAt), nil
	}
}
