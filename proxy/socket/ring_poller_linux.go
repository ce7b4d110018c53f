package socket

import (
	"os"

	"golang.org/x/sys/unix"
)

// operation is the kind of an entry in the ring. An entry's user data is its operation and descriptor. The
// descriptor identifies the Conn, because it is not closed before its operations have completed.
type operation uint32

const (
	operationReceive operation = iota
	operationSend
	operationCancel
	operationWatchQueue
)

func toUserData(op operation, fd int) uint64 { return uint64(op)<<32 | uint64(uint32(fd)) }

// minFullBatchSize is the number of completions from which one enter may have left others. Since Linux
// 6.13, an enter may stop after 20 operations, unless it waits for more.
const minFullBatchSize = 16

// ringPoller is the io_uring back end of a poller. It receives and sends for the connections, and also
// watches the poller's event queue.
type ringPoller struct {
	poller *poller
	ring   *ring
	// isMultishot is the result of probeMultishot. If it is false, each receive ends after one buffer.
	isMultishot        bool
	isWatchingQueue    bool
	hasQueueEvents     bool
	hasMoreCompletions bool
	silentSendCount    int // pending sends whose completions need not end a wait
}

func newRingPoller(p *poller) (*ringPoller, error) {
	r, err := newRing()
	if err != nil {
		return nil, err
	}
	isMultishot, err := probeMultishot(r)
	if err != nil {
		r.close()
		return nil, err
	}
	return &ringPoller{poller: p, ring: r, isMultishot: isMultishot}, nil
}

// probeMultishot reports whether a multishot receive is usable. Kernels before 6.17 reject its limit.
// Some later ones do not report the end of a stream that arrives together with data (liburing issue 1549).
func probeMultishot(r *ring) (isUsable bool, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false, os.NewSyscallError("socketpair", err)
	}
	defer CloseAll(fds[:])
	r.push(newReceive(fds[0], true))
	if errno := r.enter(waitOptions{}); errno != 0 {
		return false, os.NewSyscallError("io_uring_enter", errno)
	}
	_, _ = send(fds[1], []byte{0}, nil, false)
	_ = unix.Shutdown(fds[1], unix.SHUT_WR)
	_ = r.enter(waitOptions{})
	r.push(newCancel(fds[0])) // in case the receive has missed the end
	for hasEnded := false; !hasEnded; {
		if errno := r.enter(waitOptions{}); errno != 0 {
			return false, os.NewSyscallError("io_uring_enter", errno)
		}
		for entry, ok := r.pop(); ok; entry, ok = r.pop() {
			if entry.flags&cqeHasBuffer != 0 {
				r.provideBuffer(uint16(entry.flags >> cqeBufferShift))
			}
			if entry.userData == toUserData(operationReceive, fds[0]) && entry.flags&cqeHasMore == 0 {
				hasEnded, isUsable = true, entry.result == 0
			}
		}
	}
	return isUsable, nil
}

// reserveEntries makes room for the entries of one poller.update. It also keeps a burst of new
// connections from using up the buffers.
func (r *ringPoller) reserveEntries() {
	for r.ring.getPendingCount() >= bufferCount {
		r.poll(waitOptions{})
	}
}

func newReceive(fd int, isMultishot bool) submission {
	entry := submission{opcode: opRecv, flags: sqeBufferSelect, fd: int32(fd), userData: toUserData(operationReceive, fd)}
	if isMultishot {
		entry.ioprio, entry.totalLimit = recvMultishot, receiveLimit
	}
	return entry
}

func (r *ringPoller) startReceive(c *Conn) {
	c.isReceiving = true
	r.ring.push(newReceive(c.fd, r.isMultishot))
}

func newCancel(fd int) submission {
	return submission{opcode: opAsyncCancel, flags: sqeSkipSuccess, address: toUserData(operationReceive, fd), userData: toUserData(operationCancel, fd)}
}

func (r *ringPoller) cancelReceive(c *Conn) {
	if !c.isCancelling {
		c.isCancelling = true
		r.ring.push(newCancel(c.fd))
	}
}

// startSend sends the output of c. With MSG_DONTWAIT, the send completes in the enter that submits it.
// c.sending keeps the memory alive until then.
func (r *ringPoller) startSend(c *Conn) {
	c.sending, c.output = c.output, nil
	data := c.sending.Bytes()
	r.ring.push(submission{
		opcode: opSend, fd: int32(c.fd), address: getAddress(&data[0]), length: uint32(len(data)),
		opFlags: getSendFlags(c.isCorked) | unix.MSG_DONTWAIT, userData: toUserData(operationSend, c.fd),
	})
	if c.phase == phaseOpen && !c.needsShutdown {
		r.silentSendCount++
	}
}

// poll submits the pending entries, waits for events, and handles the completions.
func (r *ringPoller) poll(wait waitOptions) (hasTimedOut bool) {
	if !r.isWatchingQueue {
		r.isWatchingQueue = true
		fd := r.poller.queue.fd
		r.ring.push(submission{opcode: opPollAdd, fd: int32(fd), length: pollMultishot, opFlags: unix.POLLIN, userData: toUserData(operationWatchQueue, fd)})
	}
	if r.poller.hasMoreEvents {
		wait.minEventCount = 0
	} else if wait.minEventCount > 0 && r.silentSendCount > 0 {
		wait.minEventCount += r.silentSendCount
		wait.timeout = min(wait.timeout, maxShortWait) // a send may be short, and the rest must follow
	}
	errno := r.ring.enter(wait)
	switch errno {
	case 0, unix.ETIME, unix.EINTR: // the Go runtime sends preemption signals
	case unix.EAGAIN, unix.ENOMEM, unix.EBUSY: // the entries stay pending
	default:
		panic(os.NewSyscallError("io_uring_enter", errno))
	}
	r.poller.scheduler.inbox.endSleep()
	r.silentSendCount = 0
	r.handleCompletions()
	return errno == unix.ETIME
}

func (r *ringPoller) handleCompletions() {
	p, eventCount := r.poller, 0
	for entry, ok := r.ring.pop(); ok; entry, ok = r.ring.pop() {
		c, mustNotify := p.getConn(int(int32(entry.userData))), false
		switch operation(entry.userData >> 32) {
		case operationReceive:
			eventCount++
			mustNotify = r.finishReceive(c, entry)
		case operationSend:
			mustNotify = r.finishSend(c, entry)
		case operationWatchQueue:
			r.hasQueueEvents, r.isWatchingQueue = true, entry.flags&cqeHasMore != 0
		case operationCancel:
			retryCancel(c)
		}
		if mustNotify {
			p.notify(c)
		}
	}
	p.eventCount += eventCount
	r.hasMoreCompletions = eventCount >= minFullBatchSize
	if r.hasQueueEvents || p.hasMoreEvents {
		r.hasQueueEvents = false
		p.pollQueue(waitOptions{})
	}
}

// retryCancel handles a cancellation that has not found its receive. The receive has usually ended, and c
// may then be nil. Otherwise the kernel was about to run it again.
func retryCancel(c *Conn) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isCancelling {
		c.isCancelling = false
		c.markChanged()
	}
}

// finishReceive handles one completion of a receive, and reports whether the owner must be notified.
func (r *ringPoller) finishReceive(c *Conn, entry completion) (mustNotify bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var flags readiness
	if entry.flags&cqeHasBuffer != 0 {
		id := uint16(entry.flags >> cqeBufferShift)
		if entry.result > 0 {
			c.input, flags = c.input.Append(r.ring.getBuffer(id)[:entry.result]), hasInput
		}
		r.ring.provideBuffer(id)
	}
	hasEnded := entry.flags&cqeHasMore == 0
	c.mayBeStalled = !hasEnded && entry.flags&cqeSocketNonEmpty != 0 && entry.result < receiveBufferSize
	if hasEnded {
		c.isReceiving, c.isCancelling = false, false
		flags |= recordReceiveEnd(c, entry)
	}
	c.readyFlags.Or(flags)
	return r.finishCompletion(c, hasEnded || c.mayBeStalled, flags != 0)
}

// recordReceiveEnd handles the last completion of a receive, and returns the readiness of the socket.
func recordReceiveEnd(c *Conn, entry completion) readiness {
	errno := unix.Errno(-entry.result)
	switch {
	case entry.result == 0:
		return readable | halfClosed
	case entry.result > 0 && entry.flags&cqeSocketNonEmpty == 0, errno == unix.ECANCELED:
		return 0
	}
	// The input is bulk data, the buffers are used up, or the connection has failed.
	flags := pollReadiness(c.fd)
	if c.smallReadCount = 0; entry.result < 0 && errno != unix.ENOBUFS && flags&disconnected != 0 {
		c.errno = uint16(errno)
	}
	return flags
}

// finishSend handles the completion of a send, and reports whether the owner must be notified.
func (r *ringPoller) finishSend(c *Conn, entry completion) (mustNotify bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasBlocked := c.isWriteBlocked
	_ = c.finishSend(int(entry.result), unix.Errno(max(-entry.result, 0))) // the owner's next call reports an error
	return r.finishCompletion(c, c.output != nil && !c.isWriteBlocked, wasBlocked)
}

// finishCompletion continues a Close or a change of scheduler that has waited for an operation, and reports
// whether the owner must be notified.
func (r *ringPoller) finishCompletion(c *Conn, needsUpdate, hasNews bool) (mustNotify bool) {
	p := r.poller
	switch {
	case c.phase == phaseOpen:
		if needsUpdate || c.getTargetScheduler() != p.scheduler {
			c.markChanged()
		}
		return hasNews
	case c.isReceiving || c.sending != nil:
		return false
	case c.output != nil && !c.isWriteBlocked:
		c.markChanged()
		return false
	default:
		return p.release(c)
	}
}
