package upstreamconn

import (
	"sync/atomic"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// A SharedConn is suspended for a handover in these steps:
//
//  1. BeginSuspension stops the admission of streams, and wakes the owner of each stream.
//  2. Each owner either finishes its stream, or stops and is counted by RecordSuspendedStream.
//  3. When only suspended streams remain, the connection's own task stops. IsSuspended is then true.
//  4. An Exporter exports the connection, or CancelSuspension continues it.

// suspension is the state of one call of BeginSuspension.
type suspension struct {
	observer             *socket.Waiter
	suspendedStreamCount atomic.Int32
}

// taskState is the state of the task of a SharedConn.
type taskState uint8

const (
	taskRunning   taskState = iota
	taskSuspended           // the task has returned, and the connection is still open
	taskFinished            // the connection is closed; its streams may still have unread data
)

// GetSharedConn returns the connection of an HTTP/2 stream. It returns nil if s is nil or uses another
// protocol.
func GetSharedConn(s Stream) *SharedConn {
	if handle, ok := s.(*h2Handle); ok {
		return handle.conn
	}
	return nil
}

// BeginSuspension returns the number of streams. observer is woken whenever the result of IsSuspended
// may have changed.
func (c *SharedConn) BeginSuspension(observer *socket.Waiter) (streamCount int) {
	http2.PauseAdmission(c.Conn)
	c.suspension.Store(&suspension{observer: observer})
	owners := http2.ListOwners(c.Conn)
	for _, owner := range owners {
		owner.Wake()
	}
	return len(owners)
}

// IsSuspending reports whether BeginSuspension has been called and not cancelled.
func (c *SharedConn) IsSuspending() bool { return c.suspension.Load() != nil }

// RecordSuspendedStream records that the owner of one stream has stopped. IsSuspending must be true.
func (c *SharedConn) RecordSuspendedStream() {
	c.suspension.Load().suspendedStreamCount.Add(1)
	c.notifySuspension()
}

// notifySuspension must be called after a stream has been suspended or closed.
func (c *SharedConn) notifySuspension() {
	if s := c.suspension.Load(); s != nil {
		c.waiter.Wake()
		s.observer.Wake()
	}
}

// hasOnlySuspendedStreams reports whether s has counted every stream as suspended. s may be nil.
func (c *SharedConn) hasOnlySuspendedStreams(s *suspension) bool {
	return s != nil && int(s.suspendedStreamCount.Load()) == http2.CountOwners(c.Conn)
}

// IsSuspended reports whether no task uses the connection any more.
func (c *SharedConn) IsSuspended() bool {
	c.taskMu.Lock()
	defer c.taskMu.Unlock()
	return c.taskState != taskRunning && c.hasOnlySuspendedStreams(c.suspension.Load())
}

// CancelSuspension continues the connection. The caller then restarts the owners of the suspended streams.
func (c *SharedConn) CancelSuspension() {
	c.taskMu.Lock()
	defer c.taskMu.Unlock()
	c.suspension.Store(nil)
	http2.ResumeAdmission(c.Conn)
	if c.taskState == taskSuspended {
		c.taskState = taskRunning
		c.waiter.Start(c)
	}
}

// recordTaskEnd records that the task has returned, and sets the task's state. If the suspension was
// cancelled while the task was stopping, it restarts the task.
func (c *SharedConn) recordTaskEnd(state taskState) {
	c.taskMu.Lock()
	defer c.taskMu.Unlock()
	s := c.suspension.Load()
	if state == taskSuspended && !c.hasOnlySuspendedStreams(s) {
		c.waiter.Start(c)
		return
	}
	if c.taskState = state; s != nil {
		s.observer.Wake()
	}
}
