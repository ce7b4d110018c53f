package proxy

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

const (
	// halfCloseTimeout is how long the gateway waits after a client's FIN before it probes the client
	// or aborts the request. Some clients close without waiting for the response, and the upstream has
	// this long to read their request.
	halfCloseTimeout = time.Second
	// A client that closes within fireAndForgetWindow of its request is assumed not to expect a
	// response. A later close counts as a client timeout.
	fireAndForgetWindow = 250 * time.Millisecond
	// probeTimeout is how long a client has to acknowledge a probe or to send a reset.
	probeTimeout = time.Second
	// probeInterval is the delay between two probes. It gives a load balancer time to react to the
	// first one.
	probeInterval = 50 * time.Millisecond
	// ackPollInterval is the interval between checks for TCP acknowledgements, which cause no poller
	// event.
	ackPollInterval = 5 * time.Millisecond
	// minFullReceiveBuffer is a lower bound on the unread bytes of a socket whose receive window is
	// zero.
	minFullReceiveBuffer = 16 << 10
)

// clientMonitor decides whether a client that has sent a FIN has disconnected, or has only
// half-closed its connection and still expects the response (RFC 9112 §9.6). The two cases look the
// same until the gateway sends a probe; see ProbePeer. A disconnected client replies to the
// probe with a reset.
//
// If the client times out before its request is sent to an upstream, the request is dropped. The
// client assumes that the request failed, and may have sent it again.
type clientMonitor struct {
	conn   exchangeConn
	client message.Client
	waiter *socket.Waiter

	forwardedAt        time.Time // when the request was passed to its pool
	closedBeforeSendAt time.Time // when a FIN was noticed before the request was sent
	closedAfterSendAt  time.Time // when a FIN was noticed at any other time

	wasQueued           bool // the request has waited in the pool's queue
	hasProbedBeforeSend bool
	hasProbedAfterSend  bool

	probes  *handover.ProbeSeries // nil unless checkBeforeSend is probing the client
	ackWait *handover.AckWait     // nil unless waitUntilAcked is in progress
}

// sleepFunc is the type of exchange.waitIgnoringClient.
type sleepFunc func(wakeAt time.Time) *failure

func (m *clientMonitor) init(conn exchangeConn, client message.Client, waiter *socket.Waiter) {
	m.conn, m.client, m.waiter = conn, client, waiter
}

// handleCloseBeforeSend is called when the client has sent a FIN or a reset while
// its request is queued or its upstream is being dialed. It returns when to check
// again, or the failure with which to drop the request.
func (m *clientMonitor) handleCloseBeforeSend(state transport.PeerState, isSafeMethod bool) (checkAt time.Time, f *failure) {
	now := m.waiter.Now()
	m.recordCloseBeforeSend(now)
	hasTimedOut := m.isClientTimeout(now)
	switch {
	case state == transport.PeerClosed && (hasTimedOut || isSafeMethod):
		return now, failClientClosed
	case !hasTimedOut:
		return m.forwardedAt.Add(halfCloseTimeout), nil
	case !m.hasProbedBeforeSend:
		m.hasProbedBeforeSend = true
		m.client.ProbePeer()
	}
	return now.Add(maxWait), nil
}

// handleCloseAfterSend is like handleCloseBeforeSend, for a request that is no longer waiting for an
// upstream. If canAbortNow is false, the request is not aborted until halfCloseTimeout has expired.
func (m *clientMonitor) handleCloseAfterSend(state transport.PeerState, canAbortNow bool) (checkAt time.Time, f *failure) {
	now := m.waiter.Now()
	if m.closedAfterSendAt.IsZero() {
		m.closedAfterSendAt = now
	}
	deadline := m.closedAfterSendAt.Add(halfCloseTimeout)
	switch {
	case state == transport.PeerClosed && (canAbortNow || !now.Before(deadline)):
		return now, failClientClosed
	case now.Before(deadline):
		return deadline, nil
	case !m.hasProbedAfterSend:
		m.hasProbedAfterSend = true
		m.client.ProbePeer()
	}
	return now.Add(maxWait), nil
}

// checkBeforeSend is the last step before req is sent. It returns failClientClosed
// if the client has timed out. If it must wait, it also returns any failure from sleep.
func (m *clientMonitor) checkBeforeSend(req *message.Request, sleep sleepFunc) *failure {
	now, state := m.waiter.Now(), m.client.PeerState()
	if state == transport.PeerOpen && now.Equal(m.forwardedAt) && !m.wasQueued {
		return nil
	}
	if state != transport.PeerOpen {
		m.recordCloseBeforeSend(now)
	}
	switch {
	case m.probes != nil:
		return m.sendProbes(sleep)
	case state == transport.PeerCancelled:
		return failClientClosed
	case !m.isClientTimeout(now):
		return nil
	case state == transport.PeerClosed:
		return failClientClosed
	case !canProbeHalfClose(req.Version):
		return nil
	case state == transport.PeerHalfClosed:
		m.probes = &handover.ProbeSeries{RemainingCount: halfCloseProbeCount}
		return m.sendProbes(sleep)
	// A FIN cannot arrive while it is queued behind body bytes that do not fit in the receive buffer.
	case req.Length != 0 && m.conn.getSocket().UnreadBytes() >= minFullReceiveBuffer:
		m.probes = &handover.ProbeSeries{RemainingCount: 1}
		return m.sendProbes(sleep)
	default:
		return nil
	}
}

func (m *clientMonitor) recordCloseBeforeSend(now time.Time) {
	if m.closedBeforeSendAt.IsZero() {
		m.closedBeforeSendAt = now
	}
}

// isClientTimeout reports whether a close by the client counts as a timeout. If it does not, the
// client is assumed to have sent its request without expecting a response.
func (m *clientMonitor) isClientTimeout(now time.Time) bool {
	return m.wasQueued || m.closedBeforeSendAt.Sub(m.forwardedAt) >= fireAndForgetWindow || now.Sub(m.forwardedAt) >= halfCloseTimeout
}

// halfCloseProbeCount detects a client that has disconnected behind a TCP load balancer. The balancer
// acknowledges each probe itself, so three probes are needed:
//
//  1. The first probe makes the client send a reset to the balancer.
//  2. The second makes the balancer detect the reset and close its connection to the gateway.
//  3. The third makes the balancer send a reset to the gateway.
const halfCloseProbeCount = 3

// sendProbes sends the rest of m.probes. It returns failClientClosed if the client replies to a probe
// with a reset. A half-closed client acknowledges the probe instead (RFC 9293 §3.6.1).
func (m *clientMonitor) sendProbes(sleep sleepFunc) (f *failure) {
	for p := m.probes; f == nil && p.RemainingCount > 0; {
		if nextAt := p.NextAt.ToTime(); m.waiter.Now().Before(nextAt) {
			f = sleep(nextAt)
			continue
		}
		if m.ackWait == nil { // otherwise the probe was sent before a suspension
			m.client.ProbePeer()
		}
		if f = m.waitUntilAcked(probeTimeout, sleep); f != nil {
			break
		}
		p.RemainingCount, p.NextAt = p.RemainingCount-1, monotime.FromTime(m.waiter.Now().Add(probeInterval))
		if m.client.PeerState() == transport.PeerClosed {
			f = failClientClosed
		}
	}
	if f != failSuspended {
		m.probes = nil
	}
	return f
}

// waitUntilAcked waits until the client has acknowledged all output or has closed. It also returns if
// the client acknowledges nothing during timeout. Its only failures are those from sleep.
func (m *clientMonitor) waitUntilAcked(timeout time.Duration, sleep sleepFunc) (f *failure) {
	if m.ackWait == nil {
		m.ackWait = new(handover.AckWait)
	}
	for sock, w := m.conn.getSocket(), m.ackWait; f == nil && sock.PeerState() != transport.PeerClosed; {
		now, err, unackedBytes := m.waiter.Now(), m.client.Flush(), sock.UnackedBytes()
		if err == nil && unackedBytes == 0 {
			break
		}
		if ackedBytes := m.client.SentBytes() - int64(unackedBytes); w.Deadline == 0 || ackedBytes > w.AckedBytes {
			w.AckedBytes, w.Deadline = ackedBytes, monotime.FromTime(now.Add(timeout))
		}
		if !now.Before(w.Deadline.ToTime()) {
			break
		}
		f = sleep(now.Add(ackPollInterval))
	}
	if f != failSuspended {
		m.ackWait = nil
	}
	return f
}
