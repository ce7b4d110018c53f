package relay

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/socket"
)

const (
	// maxAckTimeout equals the time that TCP keepalive needs to detect a dead peer
	// on an idle connection.
	maxAckTimeout       = 2 * time.Minute
	checksPerAckTimeout = 12
)

// livenessCheck detects a peer whose host has stopped acknowledging TCP segments.
//
// TCP keepalive is inactive while bytes are unacknowledged, and the kernel
// retransmits for about 15 minutes. TCP_USER_TIMEOUT would shorten that, but it
// also closes the connection of a live peer whose receive window is zero.
type livenessCheck struct {
	ackedAt      time.Time // when a check last found all bytes acknowledged
	nextCheckAt  time.Time // zero while all bytes are acknowledged
	failingSince time.Time // zero unless the last check found an unresponsive peer
}

// CheckLiveness inspects the two sockets if a check is due. upstream may be nil. nextAt is when to
// call it again, or zero if no check is scheduled.
//
// If a peer has been unresponsive for 2*stallTimeout, CheckLiveness aborts that peer's socket and
// returns the socket. The period is capped at maxAckTimeout.
func (r *Relay) CheckLiveness(now time.Time, stallTimeout time.Duration, client, upstream *socket.Conn) (nextAt time.Time, abortedSock *socket.Conn) {
	check, timeout := &r.liveness, 2*min(stallTimeout, maxAckTimeout/2)
	if check.nextCheckAt.IsZero() {
		if r.LastProgress().Before(check.ackedAt) {
			return time.Time{}, nil
		}
		check.nextCheckAt = now.Add(timeout / checksPerAckTimeout)
	}
	if now.Before(check.nextCheckAt) {
		return check.nextCheckAt, nil
	}
	if !hasUnackedBytes(client) && !hasUnackedBytes(upstream) {
		*check = livenessCheck{ackedAt: now}
		return time.Time{}, nil
	}

	sock, unresponsiveFor := findUnresponsive(client, upstream)
	switch {
	case sock == nil:
		check.failingSince = time.Time{}
	case check.failingSince.IsZero():
		check.failingSince = now
	// unresponsiveFor can include time in which the connection was idle. The peer must therefore also
	// have failed every check for timeout/2.
	case unresponsiveFor >= timeout && now.Sub(check.failingSince) >= timeout/2:
		sock.Abort()
		return now, sock
	}
	check.nextCheckAt = now.Add(timeout / checksPerAckTimeout)
	return check.nextCheckAt, nil
}

func hasUnackedBytes(sock *socket.Conn) bool { return sock != nil && sock.UnackedBytes() > 0 }

// findUnresponsive returns the first socket whose peer is unresponsive, or nil.
func findUnresponsive(sockets ...*socket.Conn) (sock *socket.Conn, unresponsiveFor time.Duration) {
	for _, sock := range sockets {
		if sock == nil {
			continue
		}
		if elapsed := sock.UnresponsiveFor(); elapsed > 0 {
			return sock, elapsed
		}
	}
	return nil, 0
}
