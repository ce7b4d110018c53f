package socket

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// interest is the set of events that the event queue reports for a descriptor.
type interest uint8

const (
	readInterest interest = 1 << iota
	writeInterest
)

// poller does the I/O of one scheduler's connections that Conn cannot do itself, and wakes their tasks.
// Only the scheduler's thread uses it, except where a comment says otherwise.
type poller struct {
	// Set by open. Any thread may read these fields.
	scheduler *scheduler
	queue     *eventQueue
	ring      *ringPoller // nil unless the back end is io_uring
	ringErr   error       // why a ring was requested and is nil

	conns         []*Conn // indexed by descriptor
	lastToken     uint16
	eventCount    int  // see takeEventCount
	hasMoreEvents bool // the last read of queue has filled the buffer
	readBuffer    [receiveBufferSize]byte
	events        [256]event
}

func (p *poller) open(s *scheduler, usesRing bool) (err error) {
	p.scheduler = s
	if p.queue, err = newEventQueue(); err != nil {
		return err
	}
	if usesRing {
		p.ring, p.ringErr = newRingPoller(p)
	}
	return nil
}

// waitOptions says how long a poll waits. The zero value does not wait.
type waitOptions struct {
	minEventCount int
	timeout       time.Duration
	// releasesProcessor lets goroutines use the thread's processor during the wait. That wakes another
	// thread, which costs more than serving a request.
	releasesProcessor bool
}

// poll waits for events, and queues their tasks.
func (p *poller) poll(wait waitOptions) (hasTimedOut bool) {
	if p.ring != nil {
		return p.ring.poll(wait)
	}
	if wait.minEventCount > 1 { // the event queue cannot wait for several events
		sleepThread(wait.timeout)
		wait = waitOptions{}
	}
	return p.pollQueue(wait)
}

// pollRemaining handles the events that the last poll had no room for.
func (p *poller) pollRemaining() {
	for p.ring != nil && p.ring.hasMoreCompletions {
		p.ring.poll(waitOptions{})
	}
	for p.hasMoreEvents {
		p.pollQueue(waitOptions{})
	}
}

// takeEventCount returns the number of events since its last call.
func (p *poller) takeEventCount() (count int) {
	count, p.eventCount = p.eventCount, 0
	return count
}

// pollQueue waits for the first event of the event queue, and dispatches its events.
func (p *poller) pollQueue(wait waitOptions) (hasTimedOut bool) {
	events, hasTimedOut := p.queue.poll(p.events[:], wait)
	p.scheduler.inbox.endSleep()
	p.hasMoreEvents = len(events) == len(p.events)
	p.eventCount += len(events)
	for i := range events {
		fd, token, flags := decodeEvent(&events[i])
		// A child process has every socket open between fork and exec, so a closed socket can have events.
		if c := p.getConn(fd); c != nil && c.token == token && p.recordEvent(c, flags) {
			p.notify(c)
		}
	}
	return hasTimedOut
}

func (p *poller) getConn(fd int) *Conn {
	if fd < 0 || fd >= len(p.conns) {
		return nil
	}
	return p.conns[fd]
}

// recordEvent adds flags to c, and reports whether its owner must be notified.
func (p *poller) recordEvent(c *Conn, flags readiness) (isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	canSend := flags&(writable|disconnected) != 0
	if c.isReceiving { // the ring reports the end of the input after its last bytes
		flags &= writable
	} else if flags&^writable == readable && c.phase == phaseOpen && c.shouldReceive() {
		flags = flags&writable | c.fillInput(p.readBuffer[:])
		if p.ring != nil { // the ring takes over after this round
			c.markChanged()
		}
	}
	isNew = c.readyFlags.Or(flags)&flags != flags
	if canSend && c.isWriteBlocked && c.output != nil && c.sending == nil {
		_ = c.sendOutputDirectly() // the owner's next call reports an error
		isNew = true
	}
	if c.phase != phaseOpen || c.getTargetScheduler() != p.scheduler {
		c.markChanged()
		return isNew && c.phase == phaseOpen
	}
	return isNew
}

// notify wakes the owner of c. The caller does not hold c.mu.
func (p *poller) notify(c *Conn) {
	if w := c.waiter.Load(); w != nil {
		p.scheduler.wakeForEvent(w)
	} else if c.onIdleEvent != nil && c.hasReadEvent() {
		c.onIdleEvent()
	}
}

// updateAll calls update for each connection, and clears conns.
func (p *poller) updateAll(conns []*Conn) {
	for _, c := range conns {
		if p.ring != nil {
			p.ring.reserveEntries()
		}
		if mustNotify := p.update(c); mustNotify {
			p.notify(c)
		}
	}
	clear(conns)
}

// update starts and cancels the operations that c needs, and reports whether its owner must be notified.
func (p *poller) update(c *Conn) (mustNotify bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isChanged = false; c.phase == phaseReleased {
		return false
	}
	if c.scheduler != p.scheduler { // c was changed again during the update that moved it
		c.markChanged()
		return false
	}
	if p.getConn(c.fd) != c {
		p.register(c)
	}
	if c.output != nil && c.sending == nil && (!c.isWriteBlocked || c.phase != phaseOpen) {
		if p.ring != nil {
			p.ring.startSend(c)
		} else {
			_ = c.sendOutputDirectly() // the owner's next call reports an error
		}
	}
	switch target := c.getTargetScheduler(); {
	case c.phase == phaseOpen && target == p.scheduler:
		if c.mayBeStalled {
			p.ring.cancelReceive(c)
		} else if p.ring != nil && c.shouldReceive() {
			p.ring.startReceive(c)
			c.isWatchingWritable = c.isWriteBlocked
		}
		return !p.updateInterest(c)
	case c.isReceiving:
		p.ring.cancelReceive(c)
	case c.sending != nil: // the completion calls markChanged
	case c.phase == phaseOpen:
		p.unregister(c, true)
		c.scheduler = target
		c.markChanged()
	default:
		return p.release(c)
	}
	return false
}

// updateInterest makes the event queue report the events that c needs. If that fails, it aborts c and
// returns false.
func (p *poller) updateInterest(c *Conn) (ok bool) {
	var needed interest
	if !c.isReceiving {
		needed |= readInterest
	}
	if c.isWatchingWritable {
		needed |= writeInterest
	}
	if needed == c.interest {
		return true
	}
	if errno := p.queue.setInterest(c.fd, c.token, c.interest, needed); errno != 0 {
		c.errno = uint16(errno)
		c.discardOutput()
		c.abort()
		c.readyFlags.Or(halfClosed | disconnected)
		return false
	}
	c.interest = needed
	return true
}

// release completes Close or Exporter.Export, and reports whether the exporter must be notified. The
// ring must have no operation for c. A closed connection that still has output is released later.
func (p *poller) release(c *Conn) (mustNotify bool) {
	isClosing := c.phase == phaseClosing
	if isClosing && c.output != nil && !c.resetsOnClose && p.updateInterest(c) {
		if !c.hasCloseTimer {
			c.startCloseTimer()
		}
		return false
	}
	p.unregister(c, c.isShared)
	if isClosing {
		closeFD(c.fd)
		c.releaseInput()
		c.discardOutput()
		p.scheduler.inbox.addClosing(-1)
	}
	c.fd, c.phase = -1, phaseReleased
	return !isClosing
}

func (p *poller) register(c *Conn) {
	if c.fd >= len(p.conns) {
		p.conns = append(p.conns, make([]*Conn, c.fd+1-len(p.conns))...)
	}
	p.lastToken++
	p.conns[c.fd], c.token = c, p.lastToken
}

// unregister reverses register. staysOpen means that some process keeps the socket open. Otherwise,
// closing the descriptor removes it from the event queue.
func (p *poller) unregister(c *Conn, staysOpen bool) {
	if staysOpen && c.interest != 0 {
		_ = p.queue.setInterest(c.fd, c.token, c.interest, 0) // fails only if fd is not registered
	}
	p.conns[c.fd], c.interest = nil, 0
}

func toErrno(err error) unix.Errno {
	errno, _ := errors.AsType[unix.Errno](err)
	return errno
}
