package socket

import (
	"bytes"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
)

// State is the part of a connection that is not in the kernel. Most connections have none. It is part of
// the handover format, so its field names must not change.
type State struct {
	Socket         fdtable.Index
	Unread, Unsent []byte
	NeedsShutdown  bool   // a FIN must follow Unsent
	Errno          uint16 // the error that Read reports in place of EOF
}

// Exporter takes the connections of one group from their schedulers, for a handover.
type Exporter struct {
	FDs    *fdtable.Table // receives the descriptors
	Waiter *Waiter        // the Waiter of the task that calls Finish

	conns []exportedConn
}

type exportedConn struct {
	conn  *Conn
	index fdtable.Index
}

// Export passes the descriptor of c to e.FDs. It must not be used or closed before Finish has returned.
func (e *Exporter) Export(c *Conn) fdtable.Index {
	c.Attach(e.Waiter)
	c.mu.Lock()
	defer c.mu.Unlock()
	index := e.FDs.Add(c.fd)
	if c.phase, c.isShared = phaseDetaching, true; c.scheduler == nil {
		c.fd, c.phase = -1, phaseReleased
	}
	c.markChanged()
	e.conns = append(e.conns, exportedConn{c, index})
	return index
}

// Finish waits until no operation of a ring uses the exported connections, and returns their states.
func (e *Exporter) Finish() (states []State) {
	hasWaited := false
	for _, exported := range e.conns {
		state, isReleased := exported.conn.takeState()
		for ; !isReleased; state, isReleased = exported.conn.takeState() {
			e.Waiter.Wait(e.Waiter.Now().Add(time.Minute))
			hasWaited = true
		}
		if len(state.Unread) > 0 || len(state.Unsent) > 0 || state.Errno != 0 {
			state.Socket = exported.index
			states = append(states, state)
		}
	}
	if hasWaited {
		e.Waiter.Wake() // a wait may have consumed a wake-up that had another cause
	}
	return states
}

// takeState frees the buffers of a released connection. The caller does not hold c.mu.
func (c *Conn) takeState() (state State, isReleased bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase != phaseReleased {
		return state, false
	}
	state = State{Unread: bytes.Clone(c.getInput()), Unsent: bytes.Clone(c.output.Bytes()), NeedsShutdown: c.needsShutdown, Errno: c.errno}
	c.releaseInput()
	c.discardOutput()
	return state, true
}

// Importer rebuilds the connections of an Exporter. Nothing is read from or written to them before Start,
// so the sender can still continue with its own copies if they are closed instead.
type Importer struct {
	FDs    *fdtable.Table // supplies the descriptors
	States []State        // the result of Exporter.Finish

	conns []*Conn
}

// Import returns the connection whose descriptor has the given index. onIdleEvent is as in Dial,
// and is nil for an accepted connection.
func (i *Importer) Import(index fdtable.Index, w *Waiter, onIdleEvent func()) (*Conn, error) {
	if _, err := w.getScheduler(); err != nil {
		return nil, err
	}
	fd, err := i.FDs.Take(index)
	if err != nil {
		return nil, err
	}
	c := &Conn{fd: fd, onIdleEvent: onIdleEvent, isOutgoing: onIdleEvent != nil, isShared: true, writtenBytes: math.MaxUint16, smallReadCount: minSmallReadCount}
	c.resetsOnClose = getSocketOption(fd, unix.SO_LINGER) != 0 // reads the first field of the option, l_onoff
	c.Attach(w)
	if position := slices.IndexFunc(i.States, func(s State) bool { return s.Socket == index }); position >= 0 {
		c.restore(&i.States[position])
	}
	i.conns = append(i.conns, c)
	return c, nil
}

func (c *Conn) restore(state *State) {
	c.errno = state.Errno
	if len(state.Unread) > 0 {
		c.input = c.input.Append(state.Unread)
		c.readyFlags.Or(hasInput)
	}
	if len(state.Unsent) > 0 {
		c.output, c.needsShutdown = c.output.Append(state.Unsent), state.NeedsShutdown
	}
}

// Start gives the connections to the schedulers of their Waiters. Call it before their tasks start.
func (i *Importer) Start() {
	for _, c := range i.conns {
		_ = c.start(c.waiter.Load()) // cannot fail, because Import has started the first scheduler
	}
}
