package proxy

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/grpcframe"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// http2Conn is the HTTP/2 state of a client connection.
type http2Conn struct {
	*http2.Conn
	notifiedShutdown    *shutdown // the last shutdown for which the streams were woken
	hasNotifiedHandover bool      // the streams were woken after the start of a handover
	grpcBudget          grpcframe.Budget
}

// startHTTP2 takes ownership of input, which holds the bytes read so far.
func (c *clientConn) startHTTP2(input transport.Reader) time.Time {
	c.http2 = &http2Conn{Conn: http2.NewServer(c.transport, input, c.getHTTP2Limits(), c.waiter, c.startStream)}
	return c.enterPhase((*clientConn).serveHTTP2)
}

func (c *clientConn) getHTTP2Limits() http2.Limits {
	limits := &c.server.cfg.Limits
	return http2.Limits{
		HeadSize: limits.Head, MaxStreams: limits.Streams, SendQueue: c.sock,
		HeadTimeout: limits.HeadTimeout, StallTimeout: limits.StallTimeout, IdleTimeout: limits.IdleTimeout,
	}
}

// serveHTTP2 is the phase that reads and writes frames. Each exchange runs in its own streamTask.
func (c *clientConn) serveHTTP2() time.Time {
	if c.trySuspend() {
		return taskDone
	}
	conn, now := c.http2, c.waiter.Now()
	if c.IsShuttingDown() {
		conn.Shutdown()
	}
	s := c.getShutdown()
	if hasHandover := c.server.hasStartedHandover.Load(); s != conn.notifiedShutdown || hasHandover != conn.hasNotifiedHandover {
		conn.notifiedShutdown, conn.hasNotifiedHandover = s, hasHandover
		conn.WakeStreams()
	}
	// At the shutdown's deadline each stream aborts itself. One more Step sends the resulting frames.
	isPastDeadline := s != nil && !now.Before(s.deadline)
	isLastStep := isPastDeadline && conn.IsIdle()
	wakeAt, err := conn.Step(now)
	switch {
	case err != nil || isLastStep:
		conn.Close()
		if !conn.IsClientUnreachable() {
			c.linger()
		}
		if c.isSuspended {
			return taskDone
		}
		return c.enterPhase((*clientConn).waitForStreams)
	case !wakeAt.After(now):
		c.waiter.Yield()
		return now.Add(maxWait)
	case s != nil && !isPastDeadline:
		return transport.Earliest(wakeAt, s.deadline)
	default:
		return wakeAt
	}
}

// waitForStreams is the phase that waits for the exchanges of a closed HTTP/2
// connection. One of them may still be forwarding a completely received request.
func (c *clientConn) waitForStreams() time.Time {
	if c.http2.IsIdle() || c.trySuspend() {
		return taskDone
	}
	c.http2.WakeStreams() // each stream must check whether a shutdown has begun
	return c.waiter.Now().Add(maxWait)
}

// getGRPCBudget implements exchangeConn.
func (c *clientConn) getGRPCBudget() *grpcframe.Budget { return &c.http2.grpcBudget }

func (c *clientConn) startStream(s *http2.Stream) http2.Waker {
	t := streamTaskPool.Get().(*streamTask)
	t.conn, t.stream = c, http2.ServerStream{Stream: s}
	t.waiter.StartPinned(c.waiter, t)
	return &t.waiter
}
