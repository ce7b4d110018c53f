package proxy

import (
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/proxy/http1"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// http1ConnPool holds HTTP/1 codecs. A connection has one only while it has
// buffered bytes or an exchange.
var http1ConnPool = sync.Pool{New: func() any { return new(http1.ServerConn) }}

func (c *clientConn) acquireHTTP1() *http1.ServerConn {
	if c.http1 == nil {
		c.http1 = http1ConnPool.Get().(*http1.ServerConn)
		c.http1.Init(c.transport, c.server.cfg.Limits.Head, c)
	}
	return c.http1
}

func (c *clientConn) releaseHTTP1() {
	c.http1.Release()
	http1ConnPool.Put(c.http1)
	c.http1 = nil
}

// serveHTTP1 is the phase that runs one exchange after another.
func (c *clientConn) serveHTTP1() time.Time {
	conn := c.acquireHTTP1()
	for {
		var startedAt time.Time // zero for a resumed exchange, which has already waited
		if c.suspendedExchange == nil {
			if wakeAt, hasRequest := c.pollRequest(conn); !hasRequest {
				return wakeAt
			}
			startedAt = c.waiter.Now()
		}
		if wakeAt, isFinished := c.runExchange(conn, c.serveHTTP1Request); !isFinished {
			return wakeAt
		}
		if !c.finishRequest(conn, startedAt) {
			return taskDone
		}
	}
}

// pollRequest reports whether the first bytes of an HTTP/1 request have arrived. If not, the caller
// must return wakeAt.
func (c *clientConn) pollRequest(conn *http1.ServerConn) (wakeAt time.Time, hasRequest bool) {
	if c.refusesRequests {
		c.closeGracefully()
		return taskDone, false
	}
	if c.trySuspend() {
		return taskDone, false
	}
	switch err := conn.PollRequest(); {
	case err == transport.ErrWouldBlock:
		c.releaseHTTP1()
		return c.parkIdle(), false
	case err != nil:
		if c.sock.HasBlockedOutput() { // the client has half-closed, and reads slowly
			c.linger()
		}
		return taskDone, false
	}
	if input, isHTTP2 := c.detectHTTP2(conn); isHTTP2 {
		c.releaseHTTP1()
		return c.startHTTP2(input), false
	}
	return taskDone, !c.isSuspended
}

// detectHTTP2 returns the buffered input of a client that uses HTTP/2 with prior
// knowledge. With TLS, only ALPN may select HTTP/2 (RFC 9113 §3.3).
func (c *clientConn) detectHTTP2(conn *http1.ServerConn) (input transport.Reader, isHTTP2 bool) {
	if c.servedRequestCount > 0 || c.peer.tls != nil {
		return input, false
	}
	for {
		input, err := conn.DetectHTTP2()
		if err != transport.ErrWouldBlock || c.trySuspend() || !c.wait(c.deadline) {
			return input, err == nil
		}
	}
}

// parkIdle parks the connection until its next request, or closes it if its deadline has passed.
func (c *clientConn) parkIdle() time.Time {
	deadline := c.clampIdleDeadline(c.deadline)
	if !c.waiter.Now().Before(deadline) {
		c.closeGracefully()
		return taskDone
	}
	return c.park(deadline)
}

// serveHTTP1Request reads the request head into x and serves the request.
func (c *clientConn) serveHTTP1Request(x *exchange) *failure {
	for err := c.http1.ReadRequest(&x.request); err != nil; err = c.http1.ReadRequest(&x.request) {
		if err != transport.ErrWouldBlock {
			return newRequestFailure(err)
		}
		if !c.isReadingHead {
			c.isReadingHead, c.deadline = true, x.record.Start.Add(c.server.cfg.Limits.HeadTimeout)
		}
		if f := x.wait(c.deadline, failHeadTimeout); f != nil {
			c.isSuspended = f == failSuspended // x is discarded, and the head is parsed again from its start
			return f
		}
	}
	c.isReadingHead = false
	if x.request.Host == nil {
		// Without a Host header, the host is the connection's local address (RFC 9112 §3.3).
		x.request.Host = c.sock.LocalAddr().AppendTo(nil)
		x.request.Fields.Add(message.Host, x.request.Host)
	}
	return x.serve()
}

// finishRequest ends the request that began at startedAt, and reports whether another may follow.
func (c *clientConn) finishRequest(conn *http1.ServerConn, startedAt time.Time) bool {
	c.servedRequestCount, c.isReadingHead = min(c.servedRequestCount+1, 2), false
	c.deadline = c.waiter.Now().Add(c.server.cfg.Limits.IdleTimeout)
	switch conn.Finish() {
	case http1.KeepOpen:
		// Pipelined requests that need no upstream never wait. Yield, so that they do not starve other
		// tasks.
		if c.waiter.Now().Equal(startedAt) && (!conn.IsIdle() || c.transport.IsReadable()) {
			c.waiter.Yield()
		}
		s := c.getShutdown()
		return s == nil || c.waiter.Now().Before(s.deadline)
	case http1.Linger:
		c.linger()
	case http1.Close:
		c.closeGracefully()
	}
	return false
}

// IsShuttingDown implements http1.ConnOwner. It reports whether the connection should close after its
// current requests. During a handover, it returns true for a connection that will not be transferred.
func (c *clientConn) IsShuttingDown() bool {
	if c.server.isKeepAliveDisabled.Load() || c.ownShutdown != nil {
		return true
	}
	if !c.server.hasStartedHandover.Load() {
		return false
	}
	delay := c.exportDelay.Load()
	return c.peer.isImmovable() || delay != nil && delay.requiresClose
}

// PrepareClose implements http1.ConnOwner.
func (c *clientConn) PrepareClose() { c.sock.Cork() }
