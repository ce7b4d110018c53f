package proxy

import (
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
)

// exchangePhase is the state of an exchange. These are its transitions:
//
//	phaseRequest ──> phaseDiscardingBody ─────────────────────────────────┐
//	     │                                                                │
//	     v                                                                v
//	phaseBuffering ──> phaseNoLease ──> phaseSendingAsset or Spool ──> phaseFlushing
//	                    │       ^
//	                    v       └── the attempt ends, in any of the phases below
//	phaseConnecting ──> phaseConnected ──> phaseAwaitingResponse ──> phaseRelaying or phaseSavingMiss
//
// An exchange skips the phases that it does not need. It can be suspended in any phase, and the phase
// then selects where exchange.resume continues. Whether the response has started is separate state,
// responder.hasStarted, because a range request can follow a truncated response.
type exchangePhase uint8

const (
	// phaseRequest covers reading the head and routing.
	phaseRequest exchangePhase = iota
	// phaseDiscardingBody reads the request body before a static response.
	phaseDiscardingBody
	// phaseSendingAsset sends a retained copy or a saved miss, after the last attempt.
	phaseSendingAsset
	// phaseSendingSpool sends the bytes that were read ahead, after the last attempt.
	phaseSendingSpool
	// phaseFlushing waits until the client has accepted the end of the response.
	phaseFlushing

	// phaseBuffering receives the request body before the first attempt.
	phaseBuffering
	// phaseNoLease means that the exchange has a pool but no upstream. It is
	// queued, between two attempts, or past its last attempt.
	phaseNoLease

	// phaseConnecting means that the exchange has a lease but no upstream connection.
	phaseConnecting
	// phaseConnected means that the request has not been written. The client may be probed first.
	phaseConnected
	// phaseAwaitingResponse sends the request until the final response head arrives.
	phaseAwaitingResponse
	// phaseSavingMiss reads the body of an asset miss before another release is asked.
	phaseSavingMiss
	// phaseRelaying copies the response body and the rest of the request body.
	phaseRelaying
)

// isForwarding reports whether an exchange that waits in phase p is inside exchange.forward.
func (p exchangePhase) isForwarding() bool { return p >= phaseBuffering }

func (p exchangePhase) hasLease() bool { return p >= phaseConnecting }

// exchangeState is the per-request state of an exchange. exchange.free zeroes it,
// so no field can leak into the next request.
type exchangeState struct {
	// Set by newExchange.
	conn   exchangeConn
	server *Server
	peer   *peer
	waiter *socket.Waiter
	client message.Client

	phase        exchangePhase
	requestKinds message.Kinds  // the kinds of fields that the client sent
	route        *compiledRoute // router.unmatchedRoute until a route is selected
	limits       requestLimits
	responder    responder
	monitor      clientMonitor
	progress     clientProgress
	suspension   *suspension // nil unless the exchange has stopped for a handover

	// These fields apply to all attempts.
	pool           *config.Pool // nil unless the request is forwarded
	sendCount      int          // attempts that an upstream may have processed
	isRepeatable   bool         // processing the request twice is harmless
	requireNewConn bool         // a reused upstream connection has failed
	hasFailedOver  bool         // an attempt has ended because its upstream was unresponsive
	rangeResume    rangeResume
	failovers      drainFailovers
	auth           connAuth
	asset          *assetExchange // nil unless an asset is being recorded or was missed

	attempt attempt // zero between attempts
}

func (s *exchangeState) setRoute(route *compiledRoute) { s.route, s.responder.route = route, route }

// enterPhase sets x.phase. Use it for the transitions that change no other field.
func (s *exchangeState) enterPhase(phase exchangePhase) { s.phase = phase }

func (s *exchangeState) markPoolSelected(pool *config.Pool) { s.phase, s.pool = phaseNoLease, pool }

func (s *exchangeState) markConnected(stream upstreamconn.Stream) {
	s.phase, s.attempt.stream = phaseConnected, stream
}

func (s *exchangeState) markAttemptEnded() { s.phase, s.attempt = phaseNoLease, attempt{} }

// isSuspended reports whether the exchange has stopped for a handover. It is false for an exchange that
// is only parked.
func (s *exchangeState) isSuspended() bool { return s.suspension != nil }

// isWaitingForUpstream reports whether the request is being buffered or is queued, or its upstream is
// being dialed.
func (s *exchangeState) isWaitingForUpstream() bool {
	return s.phase.isForwarding() && s.phase <= phaseConnecting && !s.responder.hasStarted
}
