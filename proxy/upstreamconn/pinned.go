package upstreamconn

import (
	"errors"
	"time"

	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// PinnedConn is an idle HTTP/1 connection that belongs to one client. Its pool may close it at any time.
// Call one of Reuse, Close and Exporter.ExportPinned, exactly once.
type PinnedConn struct {
	conn      *http1Conn
	expiresAt time.Time // zero unless the upstream sent a Keep-Alive timeout
	exportErr error     // read in advance, because the pool may close conn concurrently
}

// FinishAndPin is like Stream.Finish, but reserves the connection for the current client. It returns
// nil if it has closed the connection. Call it before lease.Release.
func FinishAndPin(s Stream, lease *upstream.Lease, now time.Time) *PinnedConn {
	c := s.(*http1Conn)
	c.isPoolable = true
	idle, idleTimeout := c.Finish(false)
	if idle == nil {
		return nil
	}
	p := &PinnedConn{conn: c, exportErr: c.checkExport()}
	if idleTimeout > 0 {
		p.expiresAt = now.Add(idleTimeout)
	}
	lease.Pin(c)
	return p
}

// CanPin reports whether s can be passed to FinishAndPin.
func CanPin(s Stream) bool {
	_, ok := s.(*http1Conn)
	return ok
}

// Upstream returns the upstream at the other end.
func (p *PinnedConn) Upstream() *upstream.Upstream { return p.conn.upstream }

// Reuse returns a Stream on the connection, or nil if the connection has closed or expired. lease must
// be for p.Upstream.
func (p *PinnedConn) Reuse(lease *upstream.Lease, w *socket.Waiter) Stream {
	c := p.conn
	if !lease.TakePinned(c) {
		return nil
	}
	c.sock.Attach(w)
	if !p.expiresAt.IsZero() && !w.Now().Before(p.expiresAt) || !c.isIdle() {
		c.close()
		return nil
	}
	c.isReused = true
	return c
}

// Close closes the connection, unless its pool has already closed it.
func (p *PinnedConn) Close() {
	if p.conn.upstream.Unpin(p.conn) {
		p.conn.closeGracefully()
	}
}

// CheckExport is like the package-level [CheckExport], for a pinned connection.
func (p *PinnedConn) CheckExport() error { return p.exportErr }

// PinnedState is the state of a PinnedConn. It is part of the handover format, so its field names must
// not change.
type PinnedState struct {
	Upstream  upstream.PinnedSnapshot
	Stream    StreamState
	ExpiresAt monotime.Instant
}

// ExportPinned returns false if the pool has already closed p. Otherwise the caller must call
// upstream.EndPinnedExport after the transfer.
func (e *Exporter) ExportPinned(p *PinnedConn) (PinnedState, bool) {
	snapshot, isOpen := upstream.ExportPinned(p.conn.upstream, p.conn)
	if !isOpen {
		return PinnedState{}, false
	}
	return PinnedState{snapshot, e.ExportStream(p.conn), monotime.FromTime(p.expiresAt)}, true
}

// ImportPinned returns the connection, and its pool from pools. The pool is nil if it is not in the
// config. After Importer.Start, call [PinnedConn.Pin].
func (i *Importer) ImportPinned(state PinnedState, pools *upstream.Set) (*PinnedConn, *upstream.Pool, error) {
	if state.Stream.HTTP1 == nil {
		return nil, nil, errors.New("invalid upstream connection state: a pinned connection must use HTTP/1")
	}
	pool, u := state.Upstream.Find(pools)
	stream, err := i.ImportStream(state.Stream, u, new(socket.Waiter)) // the waiter receives the events until Pin
	if err != nil {
		return nil, nil, err
	}
	c := stream.(*http1Conn)
	c.ClientConn.Finish()
	return &PinnedConn{conn: c, expiresAt: state.ExpiresAt.ToTime()}, pool, nil
}

// Pin passes an imported connection to its pool. If the config lacks the pool, Pin closes the connection
// and returns false.
func (p *PinnedConn) Pin() bool {
	c := p.conn
	if c.upstream == nil {
		c.closeGracefully()
		return false
	}
	c.sock.Attach(nil)
	upstream.AdoptPinned(c.upstream, c)
	return true
}
