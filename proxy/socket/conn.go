package socket

import (
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// readiness is the set of flags that the poller has reported for a connection. A Conn stays readable
// until a short read or EAGAIN. No event is therefore lost, and no system call is made on a socket that
// is known to be empty.
type readiness = uint32

const (
	readable readiness = 1 << iota // never set while the ring is receiving
	writable
	halfClosed   // never cleared
	disconnected // never cleared
	// urgent means that the peer may have sent TCP urgent data. It is never cleared. A read stops at
	// the urgent mark even if more data follows. With this flag set, Read therefore checks for the
	// mark after each short read.
	urgent
	hasInput // Conn.input is not empty
)

// connPhase is the stage of a Conn's life.
type connPhase uint8

const (
	phaseOpen      connPhase = iota
	phaseClosing             // the poller closes the descriptor once it has sent the output
	phaseDetaching           // the poller stops using the descriptor, which an Exporter has taken
	phaseReleased
)

// Conn is a stream socket. Its methods may be called on any thread, by one caller at a time.
//
// A Conn belongs to the scheduler of its Waiter. A method that needs the poller calls markChanged, and
// that scheduler applies the change at the end of its round.
type Conn struct {
	onIdleEvent func() // set once
	waiter      atomic.Pointer[Waiter]
	readyFlags  atomic.Uint32
	// prefetchedBytes is the number of unread bytes that Prefetch found in the socket. While it is
	// positive, the readable flag indicates only later data, so no read is needed to find that the socket
	// is empty. The poller does not use this field.
	prefetchedBytes int32

	// mu guards the remaining fields. The caller of every unexported method holds it, unless the
	// method's comment says otherwise.
	mu         sync.Mutex
	fd         int
	scheduler  *scheduler // nil before start
	phase      connPhase
	isChanged  bool // the connection is in the scheduler's inbox
	isOutgoing bool // Dial has opened the connection
	isShared   bool // another process may have the socket open
	// errno is the unix.Errno with which a send or the ring's receive has failed. The kernel reports a
	// reset only once, so without this field a later read would return EOF.
	errno uint16

	token    uint16   // distinguishes this connection's events from those of an earlier one with the same fd
	interest interest // what the event queue reports for fd

	// See conn_read.go.
	input          *transport.Buffer // the bytes that the poller has received
	inputOffset    int32             // the offset of the unread bytes in input
	smallReadCount uint8             // see minSmallReadCount
	isReceiving    bool              // the ring has a receive operation, so nothing else may read the socket
	isCancelling   bool              // that operation is being cancelled
	// mayBeStalled means that the receive has left bytes in the socket. At TCP's urgent mark, a pending
	// signal makes it wait for more input. It is therefore restarted, unless it continues by itself.
	mayBeStalled    bool
	hasLowWaterMark bool // see Prefetch

	// See conn_write.go.
	output             *transport.Buffer // the bytes that Write has queued
	sending            *transport.Buffer // the bytes that the ring is sending, which precede output
	writtenBytes       uint16            // saturates at math.MaxUint16
	isWriteBlocked     bool              // the last write could not send all its bytes
	isWatchingWritable bool              // most connections never need events for writability
	isCorked           bool
	mustWriteNow       bool // see SendNextWriteNow
	resetsOnClose      bool
	needsShutdown      bool // CloseWrite waits for the queued bytes
	hasCloseTimer      bool // see closeTimeout
}

// start gives the connection to the scheduler of w. The caller does not hold c.mu.
func (c *Conn) start(w *Waiter) error {
	s, err := w.getScheduler()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scheduler = s
	c.markChanged()
	return nil
}

// markChanged makes the scheduler call poller.update.
func (c *Conn) markChanged() {
	if !c.isChanged && c.scheduler != nil {
		c.isChanged = true
		c.scheduler.inbox.pushChanged(c)
	}
}

// getTargetScheduler returns the scheduler to which the connection should belong.
func (c *Conn) getTargetScheduler() *scheduler {
	if w := c.waiter.Load(); w != nil && c.phase == phaseOpen {
		if s := w.scheduler.Load(); s != nil {
			return s
		}
	}
	return c.scheduler
}

// Attach makes the connection's events wake w. If w is nil, read events call onIdleEvent.
func (c *Conn) Attach(w *Waiter) { c.waiter.Store(w) }

// PeerState implements transport.Transport.
func (c *Conn) PeerState() transport.PeerState {
	switch ready := c.readyFlags.Load(); {
	case ready&disconnected != 0:
		return transport.PeerClosed
	case ready&halfClosed != 0:
		return transport.PeerHalfClosed
	default:
		return transport.PeerOpen
	}
}

// LocalAddr returns the address that the peer connected to.
func (c *Conn) LocalAddr() netip.AddrPort {
	c.mu.Lock()
	defer c.mu.Unlock()
	return getLocalAddr(c.fd)
}

func getLocalAddr(fd int) netip.AddrPort {
	sa, _ := unix.Getsockname(fd) // nil on failure, which gives the zero address
	return toAddrPort(sa)
}

func newIOError(call string, errno unix.Errno) error {
	if errno == unix.EAGAIN {
		return transport.ErrWouldBlock
	}
	return os.NewSyscallError(call, errno)
}

func toAddrPort(sa unix.Sockaddr) netip.AddrPort {
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), uint16(sa.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(sa.Addr).Unmap(), uint16(sa.Port))
	default:
		return netip.AddrPort{}
	}
}
