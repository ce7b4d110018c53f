package socket

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// closeTimeout is how long a closed connection keeps its queued bytes while the peer acknowledges nothing.
	closeTimeout = time.Minute
	// exitTimeout replaces closeTimeout when the process exits.
	exitTimeout = time.Second
)

// ResetOnClose implements transport.Transport.
func (c *Conn) ResetOnClose(reset bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resetsOnClose = reset
	setResetOnClose(c.fd, reset)
}

func setResetOnClose(fd int, reset bool) {
	var linger unix.Linger
	if reset {
		linger.Onoff = 1
	}
	// This fails only if the connection has already failed.
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &linger)
}

// Abort makes reads and writes fail, wakes the owner, and makes Close discard unsent data. Any task
// may call it, even during a call by the owner.
func (c *Conn) Abort() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abort()
}

func (c *Conn) abort() {
	setResetOnClose(c.fd, true)
	_ = unix.Shutdown(c.fd, unix.SHUT_RDWR) // fails only if the connection has already failed
}

// Close closes the connection at the end of its scheduler's round, after any queued bytes. Call either
// Close or Exporter.Export, exactly once.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.phase != phaseOpen:
	case c.scheduler == nil:
		closeFD(c.fd)
		c.fd, c.phase = -1, phaseReleased
	default:
		// A drain may complete before the round ends, and the upstream must have its FIN by then.
		if c.isOutgoing && !c.resetsOnClose && c.sendOutput() == nil {
			_ = c.shutDownWrite() // fails only if the connection has already failed
		}
		c.phase = phaseClosing
		c.scheduler.inbox.addClosing(1)
		c.markChanged()
	}
}

// startCloseTimer aborts a closed connection once its peer has acknowledged nothing for closeTimeout.
func (c *Conn) startCloseTimer() {
	unackedBytes := c.countUnackedBytes()
	c.hasCloseTimer = true
	time.AfterFunc(closeTimeout, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case c.phase == phaseReleased:
		case c.countUnackedBytes() < unackedBytes:
			c.startCloseTimer()
		default:
			c.abort()
		}
	})
}

// WaitUntilClosed returns when every call of Conn.Close has completed, or after exitTimeout. Call it
// before the process exits, because queued bytes would otherwise be lost.
func WaitUntilClosed() {
	deadline := time.Now().Add(exitTimeout)
	for _, s := range defaultBalancer.schedulers {
		s.inbox.waitUntilClosed(deadline)
	}
}

// CloseAll closes descriptors that no Conn owns.
func CloseAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd) // the descriptor is released even on error
	}
}
