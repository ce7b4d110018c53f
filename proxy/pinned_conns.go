package proxy

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// maxPinnedConns limits the pinned upstream connections of one client connection.
const maxPinnedConns = 32

type pinKey struct {
	pool   *upstream.Pool
	client netip.Addr
}

// pinnedConn is an idle upstream connection that is authenticated as one client, or whose
// authentication is in progress.
type pinnedConn struct {
	pinKey
	conn          *upstreamconn.PinnedConn
	isInHandshake bool // the upstream is waiting for the reply to a challenge
}

// pinQuery holds the properties of a request that select a pinned connection.
type pinQuery struct {
	pinKey
	hasCredentials bool
	isViaProxy     bool // other users may share the client connection and even the client address
}

// pinnedConnSet holds the pinned upstream connections of one client connection. The streams of an
// HTTP/2 connection use the set concurrently.
type pinnedConnSet struct {
	mu    sync.Mutex
	conns []pinnedConn // oldest first
}

// findIndex returns the index of the pinned connection for q, or -1. Only a request with credentials
// continues a handshake. A request via a proxy can use only a connection that is in a handshake. The
// caller holds s.mu.
func (s *pinnedConnSet) findIndex(q pinQuery) int {
	index := -1
	for i, p := range s.conns {
		switch {
		case p.pinKey != q.pinKey:
		case p.isInHandshake && q.hasCredentials:
			return i
		case !p.isInHandshake && !q.isViaProxy:
			index = i
		}
	}
	return index
}

// findUpstream returns the upstream of the pinned connection for q, or nil.
func (s *pinnedConnSet) findUpstream(q pinQuery) *upstream.Upstream {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := s.findIndex(q); i >= 0 {
		return s.conns[i].conn.Upstream()
	}
	return nil
}

// takeConn removes the pinned connection for q from the set, and returns it if its upstream is u. A
// connection to another upstream is closed, because the client now uses u.
func (s *pinnedConnSet) takeConn(q pinQuery, u *upstream.Upstream) *upstreamconn.PinnedConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.findIndex(q)
	if i < 0 {
		return nil
	}
	conn := s.conns[i].conn
	s.conns = slices.Delete(s.conns, i, i+1)
	if conn.Upstream() != u {
		conn.Close()
		return nil
	}
	return conn
}

// add adds p. If the set is full, it closes the oldest connection.
func (s *pinnedConnSet) add(p pinnedConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.conns) == maxPinnedConns {
		s.conns[0].conn.Close()
		s.conns = slices.Delete(s.conns, 0, 1)
	}
	s.conns = append(s.conns, p)
}

// closeAll closes all pinned connections. s may be nil.
func (s *pinnedConnSet) closeAll() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.conns {
		p.conn.Close()
	}
	s.conns = nil
}

// checkExport returns an error if one of the connections cannot be handed over. s may be nil.
func (s *pinnedConnSet) checkExport() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.conns {
		if err := p.conn.CheckExport(); err != nil {
			return err
		}
	}
	return nil
}

// export empties s, and returns the state of its connections. s may be nil. After the transfer, call
// exported.release.
func (s *pinnedConnSet) export(exporter *upstreamconn.Exporter) (states []handover.PinnedConn, exported exportedPins) {
	if s == nil {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.conns {
		if state, isOpen := exporter.ExportPinned(p.conn); isOpen {
			states = append(states, handover.PinnedConn{Conn: state, Client: p.client, IsInHandshake: p.isInHandshake})
			exported = append(exported, p.conn.Upstream())
		}
	}
	s.conns = nil
	return states, exported
}

// exportedPins has the upstream of each pinned connection that is in a transfer. Drains wait for those
// connections.
type exportedPins []*upstream.Upstream

func (pins exportedPins) release() {
	for _, u := range pins {
		upstream.EndPinnedExport(u)
	}
}

// importedPins holds the pinned connections of an imported client connection. Their
// upstreamconn.Importer owns them until start.
type importedPins []pinnedConn

func importPinnedConns(states []handover.PinnedConn, importer *upstreamconn.Importer, pools *upstream.Set) (pins importedPins, err error) {
	for _, state := range states {
		conn, pool, err := importer.ImportPinned(state.Conn, pools)
		if err != nil {
			return nil, err
		}
		pins = append(pins, pinnedConn{pinKey{pool, state.Client}, conn, state.IsInHandshake})
	}
	return pins, nil
}

// start reserves the connections for p.
func (pins importedPins) start(p *peer) {
	for _, pinned := range pins {
		if pinned.conn.Pin() {
			p.getOrCreatePinnedConns().add(pinned)
		}
	}
}
