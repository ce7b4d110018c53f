package proxy

import (
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// streamTask is the socket.Task that serves one HTTP/2 stream.
type streamTask struct {
	waiter socket.Waiter // reused with its timer still set, which saves a timer update for the next stream
	conn   *clientConn
	stream http2.ServerStream
	isGRPC bool

	isSuspended bool // Run is returning for a handover, and the stream stays open
	// At most one of these is set. If neither is, the next Run starts the request.
	suspendedExchange *exchange
	suspendedDiscard  *handover.Discard
}

var streamTaskPool = sync.Pool{New: func() any { return new(streamTask) }}

// Run implements socket.Task.
func (t *streamTask) Run() time.Time {
	defer t.conn.recoverPanic()
	switch x, discard := t.suspendedExchange, t.suspendedDiscard; {
	case x != nil:
		t.suspendedExchange = nil // a panic frees x
		t.suspendedExchange = x.run((*exchange).resume)
	case discard != nil:
		t.suspendedDiscard = nil
		t.discardRequest(*discard)
		return taskDone
	case t.waitForStart():
		t.suspendedExchange = newExchange(t.conn, &t.conn.peer, &t.waiter, t.stream).run(t.serveRequest)
	default:
		return taskDone
	}
	switch x := t.suspendedExchange; {
	case x != nil && !x.isSuspended(): // parked
		return x.attempt.resumeAt
	case x != nil:
		t.isSuspended = true
	case !t.isGRPC && t.stream.IsResponseEarly(): // a gRPC client expects a reset after the call's status
		t.discardRequest(handover.Discard{Deadline: monotime.FromTime(t.waiter.Now().Add(discardTimeout))})
	}
	return taskDone
}

// waitForStart reports whether to start the request. A request does not start while its connection is
// being handed over, so that the new config routes it.
func (t *streamTask) waitForStart() bool {
	if t.conn.refusesRequests {
		t.stream.Refuse()
		return false
	}
	for !t.trySuspend() {
		if !t.stream.IsHeadWithheld() {
			return true
		}
		t.waiter.Wait(t.waiter.Now().Add(maxWait))
	}
	return false
}

// trySuspend is like clientConn.trySuspend.
func (t *streamTask) trySuspend() bool {
	t.isSuspended = t.conn.member.Load() != nil
	return t.isSuspended
}

// serveRequest reads the request head into x and serves the request.
func (t *streamTask) serveRequest(x *exchange) *failure {
	if err := t.stream.ReadRequest(&x.request); err != nil {
		return newRequestFailure(err)
	}
	if t.stream.PeerState() == transport.PeerCancelled {
		return failClientClosed
	}
	t.isGRPC = x.request.Length == message.UnknownLength && x.request.IsGRPC()
	return x.serve()
}

// Limits on reading the rest of a request whose response is complete.
const (
	discardTimeout  = time.Second
	maxDiscardBytes = 4 << 20
)

// discardRequest reads and discards the rest of the request. This gives the client time to end its
// request, or at least to read the response, before Close resets the stream. RFC 9113 §8.1 allows an
// immediate reset, but curl 7.88 discards a response that arrives together with a reset.
func (t *streamTask) discardRequest(state handover.Discard) {
	if s := t.conn.getShutdown(); s != nil {
		state.Deadline = min(state.Deadline, monotime.FromTime(s.deadline))
	}
	for t.waiter.Now().Before(state.Deadline.ToTime()) && t.stream.IsResponseEarly() {
		for state.DiscardedBytes < maxDiscardBytes {
			chunk, err := t.stream.Next()
			if err != nil {
				break
			}
			state.DiscardedBytes += len(chunk)
		}
		if t.trySuspend() {
			t.suspendedDiscard = new(state)
			return
		}
		t.waiter.Wait(state.Deadline.ToTime())
	}
}

// OnFinish implements socket.Task.
func (t *streamTask) OnFinish() {
	c := t.conn
	if t.isSuspended {
		t.isSuspended = false
		if e := c.server.exporter.Load(); e == nil || !e.groups.recordSuspendedStream(t) {
			t.waiter.Start(t)
		}
		return
	}
	if t.release(); c.member.Load() != nil {
		c.waiter.Wake() // this may have been the last running stream
	}
}

// release closes the stream, and returns t to the pool.
func (t *streamTask) release() {
	t.stream.Close()
	t.conn, t.stream, t.isGRPC = nil, http2.ServerStream{}, false
	t.suspendedExchange, t.suspendedDiscard = nil, nil
	streamTaskPool.Put(t)
}
