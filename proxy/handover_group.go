package proxy

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
)

// This file collects the connections that must be handed over together into groups. See handover.go
// for the steps of a handover.

// transferSlotCount limits the number of connections that are suspended or in transfer at once.
// All other connections are still served, so a suspended request waits behind only a few
// transfers. The limit only prevents new groups. An existing group may grow beyond it, because a
// group can move only with all of its connections.
//
// The limit is doubled if the old and the new generation can run in parallel. The new one then always
// has a batch to import.
var transferSlotCount = 128 * min(runtime.GOMAXPROCS(0), 2)

const (
	// If suspensionTimeout passes and no further task of a group stops, the group is resumed. Its
	// connections may be suspended again after suspensionRetryDelay.
	suspensionTimeout    = 200 * time.Millisecond
	suspensionRetryDelay = 300 * time.Millisecond
)

// connGroup is a set of connections that can only move together.
type connGroup struct {
	members     []*groupMember
	sharedConns []*upstreamconn.SharedConn
	streamCount int // the sum of the stream counts that sharedConns had when they were added

	deadline time.Time // zero if a task has stopped since the last takeSuspended
}

// groupMember is a client connection in a connGroup.
type groupMember struct {
	conn *clientConn
	set  *groupSet

	// set.mu guards these.
	group       *connGroup
	streams     []*streamTask // the tasks that have stopped
	isSuspended bool          // the connection's own task has stopped
}

// hasRunningStreams reports whether an HTTP/2 stream has neither stopped nor finished.
func (m *groupMember) hasRunningStreams() bool {
	return m.conn.http2 != nil && http2.CountOwners(m.conn.http2.Conn) > len(m.streams)
}

// isSuspended reports whether every task of the group has stopped.
func (g *connGroup) isSuspended() bool {
	return !slices.ContainsFunc(g.members, func(m *groupMember) bool { return !m.isSuspended }) &&
		!slices.ContainsFunc(g.sharedConns, func(c *upstreamconn.SharedConn) bool { return !c.IsSuspended() })
}

// groupSet holds the groups whose tasks are being stopped, and counts the transfer slots.
//
// A task holds no lock when it decides to stop, and notifies the set only after its Run has returned.
// If its group was resumed between those two steps, the task is restarted.
type groupSet struct {
	observer  *socket.Waiter // woken when a group may have stopped, or a slot has become free
	needsScan atomic.Bool    // some connection has not been woken, or has found no free slot

	mu           sync.Mutex // locked before the mutex of any http2.Conn
	isClosed     bool
	groups       map[*connGroup]struct{}
	sharedGroups map[*upstreamconn.SharedConn]*connGroup
	// These counts also include the groups in transfer. streamCount predicts memberCount: it rises as
	// soon as a shared connection is added, before the clients of its streams have joined.
	memberCount, streamCount int
}

func (s *groupSet) init(observer *socket.Waiter) {
	s.observer, s.groups, s.sharedGroups = observer, map[*connGroup]struct{}{}, map[*upstreamconn.SharedConn]*connGroup{}
	s.needsScan.Store(true)
}

// close resumes every group, and makes s accept no other.
func (s *groupSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isClosed = true
	for g := range s.groups {
		s.resumeLocked(g, nil)
	}
}

func (s *groupSet) getFreeSlotCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.getFreeSlotCountLocked()
}

func (s *groupSet) getFreeSlotCountLocked() int {
	return transferSlotCount - max(s.memberCount, s.streamCount)
}

// releaseSlots frees the slots of a group whose transfer has ended.
func (s *groupSet) releaseSlots(g *connGroup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseSlotsLocked(g)
}

func (s *groupSet) releaseSlotsLocked(g *connGroup) {
	s.memberCount -= len(g.members)
	s.streamCount -= g.streamCount
	s.observer.Wake()
}

// tryJoin puts c in a new group if a transfer slot is free, and reports whether c is in a group. A
// connection whose request is waiting because of max_requests needs no free transfer slot.
func (s *groupSet) tryJoin(c *clientConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.isClosed:
		return false
	case c.member.Load() != nil:
		return true
	case s.getFreeSlotCountLocked() <= 0 && !c.hasQueuedRequest.Load():
		s.needsScan.Store(true)
		return false
	}
	g := new(connGroup)
	s.groups[g] = struct{}{}
	s.addMemberLocked(g, c)
	s.observer.Wake()
	return true
}

func (s *groupSet) addMemberLocked(g *connGroup, c *clientConn) *groupMember {
	m := &groupMember{conn: c, set: s, group: g}
	g.members = append(g.members, m)
	s.memberCount++
	c.member.Store(m)
	if c.http2 != nil {
		c.http2.WakeStreams()
	}
	return m
}

// hasRunningStreams calls m.hasRunningStreams with s.mu held.
func (s *groupSet) hasRunningStreams(m *groupMember) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return m.hasRunningStreams()
}

// recordSuspendedConn records that the task of c has stopped, and takes ownership of c. If it returns
// false, the caller must restart the task.
func (s *groupSet) recordSuspendedConn(c *clientConn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.addToSharedGroupLocked(c, c.suspendedExchange)
	if m == nil || m.hasRunningStreams() {
		return false
	}
	m.isSuspended = true
	return true
}

// recordSuspendedStream is like recordSuspendedConn, for the task of an HTTP/2 stream.
func (s *groupSet) recordSuspendedStream(t *streamTask) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.addToSharedGroupLocked(t.conn, t.suspendedExchange)
	if m == nil {
		return false
	}
	m.streams = append(m.streams, t)
	t.conn.waiter.Wake()
	return true
}

// addToSharedGroupLocked puts c in the same group as the shared upstream connection of x, if there is one. x may
// be nil. addToSharedGroupLocked returns nil if c must not be suspended now.
func (s *groupSet) addToSharedGroupLocked(c *clientConn, x *exchange) *groupMember {
	if s.isClosed {
		return nil
	}
	var shared *upstreamconn.SharedConn
	if x != nil {
		shared = upstreamconn.GetSharedConn(x.attempt.stream)
	}
	m, sharedGroup := c.member.Load(), s.sharedGroups[shared]
	switch {
	case m == nil && sharedGroup == nil:
		return nil
	case m == nil:
		m = s.addMemberLocked(sharedGroup, c)
	case sharedGroup != nil:
		s.mergeLocked(m.group, sharedGroup)
	case shared == nil:
	case len(m.group.sharedConns) == 0 && s.streamCount >= transferSlotCount:
		// c has a transfer slot, but no slots are free for the other clients of shared.
		s.resumeLocked(m.group, nil)
		return nil
	default:
		s.addSharedConnLocked(m.group, shared)
	}
	if shared != nil {
		shared.RecordSuspendedStream()
	}
	m.group.deadline = time.Time{}
	s.observer.Wake()
	return m
}

func (s *groupSet) addSharedConnLocked(g *connGroup, c *upstreamconn.SharedConn) {
	streamCount := c.BeginSuspension(s.observer)
	g.sharedConns, s.sharedGroups[c] = append(g.sharedConns, c), g
	g.streamCount += streamCount
	s.streamCount += streamCount
}

// mergeLocked moves the connections of the smaller group to the larger one.
func (s *groupSet) mergeLocked(target, source *connGroup) {
	if target == source {
		return
	}
	if len(target.members) < len(source.members) {
		target, source = source, target
	}
	for _, m := range source.members {
		m.group = target
	}
	for _, c := range source.sharedConns {
		s.sharedGroups[c] = target
	}
	target.members, target.sharedConns = append(target.members, source.members...), append(target.sharedConns, source.sharedConns...)
	target.streamCount += source.streamCount
	delete(s.groups, source)
}

// takeSuspended removes and returns the groups whose tasks have all stopped. They keep their slots until
// releaseSlots. It resumes the groups that have timed out, and returns the time of the next timeout.
func (s *groupSet) takeSuspended(now time.Time) (suspended []*connGroup, wakeAt time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wakeAt = now.Add(maxWait)
	for g := range s.groups {
		if g.deadline.IsZero() {
			g.deadline = now.Add(suspensionTimeout)
		}
		switch {
		case g.isSuspended():
			s.removeLocked(g)
			suspended = append(suspended, g)
		case now.Before(g.deadline):
			wakeAt = transport.Earliest(wakeAt, g.deadline)
		default:
			s.resumeLocked(g, &exportDelay{retryAt: now.Add(suspensionRetryDelay)})
		}
	}
	return suspended, wakeAt
}

func (s *groupSet) removeLocked(g *connGroup) {
	delete(s.groups, g)
	for _, c := range g.sharedConns {
		delete(s.sharedGroups, c)
	}
}

// resumeGroup resumes the group of m, unless it has already been resumed. delay may be nil.
func (s *groupSet) resumeGroup(m *groupMember, delay *exportDelay) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.conn.member.Load() == m {
		s.resumeLocked(m.group, delay)
	}
}

// resumeLocked removes g and restarts its tasks. A non-nil delay applies to each connection of g.
func (s *groupSet) resumeLocked(g *connGroup, delay *exportDelay) {
	s.removeLocked(g)
	s.needsScan.Store(true)
	s.releaseSlotsLocked(g)
	for _, c := range g.sharedConns {
		c.CancelSuspension()
	}
	for _, m := range g.members {
		c := m.conn
		if delay != nil {
			c.exportDelay.Store(delay)
		}
		c.member.Store(nil)
		for _, t := range m.streams {
			t.waiter.Start(t)
		}
		if m.isSuspended {
			c.waiter.Start(c)
		} else {
			c.waiter.Wake()
		}
	}
}
