package proxy

import (
	"net/netip"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/tcp"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// clientConn is a client connection of any protocol. It is a socket.Task, so an
// idle connection has no stack and uses only this struct.
//
// Its methods are grouped by stage: accept.go, tls.go, serve_*.go, linger.go and handover*.go.
type clientConn struct {
	// Set once.
	server *Server
	sock   *socket.Conn // OnFinish closes the socket, unless it is exported
	waiter *socket.Waiter

	// Set before the first exchange.
	peer      peer
	transport transport.Transport // sock, or TLS over sock

	// Set on import, if a new config has rejected the connection.
	ownShutdown     *shutdown
	refusesRequests bool // the connection may start no request, because this process's config rejected it

	// Only the connection's own task uses these fields.
	phase              func(*clientConn) (wakeAt time.Time) // the function that Run calls
	deadline           time.Time                            // see handover.Client.Deadline
	isReadingHead      bool                                 // deadline is for the end of a head
	servedRequestCount uint8                                // HTTP/1 requests served, saturating at 2
	isSuspended        bool                                 // Run is returning for a handover, and the connection stays open

	// At most one of these three is set. An idle HTTP/1 connection has none.
	http1 *http1.ServerConn
	http2 *http2Conn
	tcp   *tcp.Client

	// These fields hold the work that continues in the next Run, or in another process.
	suspendedExchange *exchange // an exchange that is parked or being handed over
	suspendedOpening  *handover.Opening
	suspendedLinger   *handover.Linger

	// Any task may use these fields.
	member           atomic.Pointer[groupMember] // set while the connection is being suspended or transferred
	exportDelay      atomic.Pointer[exportDelay] // nil unless the connection cannot be handed over now
	hasQueuedRequest atomic.Bool                 // during a handover, a request has been queued in a pool with max_requests

	// The connRegistry owns these fields.
	listIndex uint16
	links     connLinks
}

// waiterPool reuses waiters. A pooled waiter's timer stays set, which saves a timer update for the
// next connection.
var waiterPool = sync.Pool{New: func() any { return new(socket.Waiter) }}

func newClientConn(l *listener, sock *socket.Conn, addr netip.Addr) *clientConn {
	s := l.server
	c := &clientConn{server: s, sock: sock, transport: sock, waiter: waiterPool.Get().(*socket.Waiter), phase: (*clientConn).open}
	c.peer.listener = l
	c.peer.SetAddr(addr, s.cfg.TrustedProxies)
	sock.Attach(c.waiter)
	return c
}

func (c *clientConn) start() {
	c.waiter.SelectScheduler(c.peer.listener.waiter)
	c.server.addConn(c)
	c.waiter.Start(c)
}

// Run implements socket.Task.
func (c *clientConn) Run() (wakeAt time.Time) {
	defer c.recoverPanic()
	return c.phase(c)
}

// OnFinish implements socket.Task. It closes the connection, unless the task was suspended.
func (c *clientConn) OnFinish() {
	if c.isSuspended {
		c.isSuspended = false
		if e := c.server.exporter.Load(); e == nil || !e.groups.recordSuspendedConn(c) {
			c.waiter.Start(c)
		}
		return
	}
	if m := c.member.Load(); m != nil {
		m.set.resumeGroup(m, nil)
	}
	c.peer.releaseConnSlot()
	c.releaseProtocolState()
	c.sock.Close()
	c.server.removeConn(c)
	waiterPool.Put(c.waiter)
}

// enterPhase sets c.phase and runs it.
func (c *clientConn) enterPhase(phase func(*clientConn) time.Time) time.Time {
	c.phase = phase
	return phase(c)
}

// open is the first phase. It determines the client's address and checks its access.
func (c *clientConn) open() time.Time {
	if !c.checkAccess() {
		return taskDone
	}
	c.deadline = c.waiter.Now().Add(c.server.cfg.Limits.HeadTimeout)
	return c.enterPhase((*clientConn).selectProtocol)
}

// selectProtocol is the phase that performs any TLS handshake, and then starts the client's protocol.
func (c *clientConn) selectProtocol() time.Time {
	c.suspendedOpening = nil
	if c.peer.listener.cfg.TLS != nil && !c.transport.IsReadable() {
		return c.parkUntilClientHello()
	}
	switch protocol, ok := c.handshakeTLS(); {
	case !ok:
		return taskDone
	case c.peer.listener.isTCP():
		c.tcp = tcp.NewClient(c.transport)
		return c.enterPhase((*clientConn).serveTCP)
	case protocol == "h2":
		return c.startHTTP2(transport.NewReader(c.transport))
	case c.peer.tls != nil: // the handshake and the first request have separate deadlines
		c.deadline = c.waiter.Now().Add(c.server.cfg.Limits.HeadTimeout)
	}
	return c.enterPhase((*clientConn).serveHTTP1)
}

// runExchange resumes the connection's suspended exchange. If there is none, it runs serve on a new
// exchange. isFinished is false if the connection must be parked or handed over. The calling phase
// function must then return wakeAt.
func (c *clientConn) runExchange(client message.Client, serve func(*exchange) *failure) (wakeAt time.Time, isFinished bool) {
	x := c.suspendedExchange
	if c.suspendedExchange = nil; x != nil {
		serve = (*exchange).resume
	} else {
		x = newExchange(c, &c.peer, c.waiter, client)
	}
	switch c.suspendedExchange = x.run(serve); {
	case c.suspendedExchange == nil:
		return taskDone, !c.isSuspended // see serveHTTP1Request
	case x.isSuspended():
		c.isSuspended = true
		return taskDone, false
	default:
		return c.park(x.attempt.resumeAt), false
	}
}

// cipherStateTimeout is how long a TLS connection keeps its expanded keys after its last activity.
const cipherStateTimeout = 5 * time.Second

// park prepares the connection to wait without a stack. It returns the time at which the task must run
// again, which is wakeAt or earlier. It frees the cipher state of an idle TLS connection.
func (c *clientConn) park(wakeAt time.Time) time.Time {
	tlsConn, isTLS := c.transport.(*tlsconn.Conn)
	if !isTLS {
		return wakeAt
	}
	now := c.waiter.Now()
	releaseAt := now // many clients send only one request
	if x := c.suspendedExchange; x != nil && x.phase == phaseAwaitingResponse {
		return wakeAt
	} else if x != nil {
		releaseAt = x.attempt.relay.LastProgress().Add(cipherStateTimeout)
	} else if c.servedRequestCount > 1 {
		idleSince := c.deadline.Add(-c.server.cfg.Limits.IdleTimeout)
		releaseAt = idleSince.Add(cipherStateTimeout)
	}
	if now.Before(releaseAt) {
		return transport.Earliest(wakeAt, releaseAt)
	}
	tlsConn.ReleaseCipherState()
	return wakeAt
}

// getShutdown implements exchangeConn. If both the server and this connection have a shutdown, it
// returns the one with the earlier deadline.
func (c *clientConn) getShutdown() *shutdown {
	return selectEarlierShutdown(c.server.shutdown.Load(), c.ownShutdown)
}

// getSocket implements exchangeConn.
func (c *clientConn) getSocket() *socket.Conn { return c.sock }

// shutdownIdleTimeout is how long an idle connection may still begin a request after a shutdown
// starts. The client may have sent that request before the shutdown started.
const shutdownIdleTimeout = time.Second

// clampIdleDeadline limits the deadline of an idle connection during a shutdown.
func (c *clientConn) clampIdleDeadline(deadline time.Time) time.Time {
	if s := c.getShutdown(); s != nil {
		return transport.Earliest(deadline, transport.Earliest(s.startedAt.Add(shutdownIdleTimeout), s.deadline))
	}
	return deadline
}

// wait blocks until the task is woken. It is for use outside an exchange. It returns false, without
// blocking, if deadline or the shutdown's deadline has passed.
func (c *clientConn) wait(deadline time.Time) bool {
	if s := c.getShutdown(); s != nil {
		deadline = transport.Earliest(deadline, s.deadline)
	}
	if !c.waiter.Now().Before(deadline) {
		return false
	}
	c.waiter.Wait(deadline)
	return true
}

// recoverPanic, when deferred, limits a panic to one connection or stream.
func (c *clientConn) recoverPanic() {
	if value := recover(); value != nil {
		c.server.options.Log.Error("panic while serving a client", "panic", value, "stack", string(debug.Stack()))
	}
}

// releaseProtocolState frees the connection's resources, except for its socket.
func (c *clientConn) releaseProtocolState() {
	switch {
	case c.http2 != nil:
		c.http2.Close() // after a panic, its streams could otherwise still write
	case c.tcp != nil:
		c.tcp.Release()
	case c.http1 != nil:
		c.releaseHTTP1()
	}
	c.peer.pinnedConns.Load().closeAll()
	if tlsConn, ok := c.transport.(*tlsconn.Conn); ok {
		tlsConn.Release()
	}
}
