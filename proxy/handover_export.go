package proxy

import (
	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// exportGroup moves the state and the descriptors of a suspended group to a Transfer. Its connections
// do no I/O afterwards. Call Transfer.finishExport next.
//
// Each layer is exported before the layer below it, because it may still flush into that layer:
// exchanges first, then the protocol, then TLS.
func exportGroup(e *connExporter, source *connGroup) *Transfer {
	fds := new(fdtable.Table)
	sockets := &socket.Exporter{FDs: fds, Waiter: &e.waiter}
	upstreams := &upstreamconn.Exporter{Sockets: sockets}
	exchanges := &exchangeExporter{upstreams: upstreams}
	group := &handover.Group{Clients: make([]handover.Client, len(source.members))}
	var allPins exportedPins
	for index, m := range source.members {
		state := &group.Clients[index]
		exportExchanges(m, exchanges, state)
		pinStates, pins := m.conn.peer.pinnedConns.Load().export(upstreams)
		state.PinnedConns, allPins = pinStates, append(allPins, pins...)
		exportProtocol(m.conn, state)
		exportTransport(m.conn, sockets, state)
	}
	group.SharedConns, group.Routes = upstreams.Finish(), exchanges.routes
	return &Transfer{Group: group, FDs: fds, exporter: e, sockets: sockets, source: source, pins: allPins}
}

func exportExchanges(m *groupMember, exchanges *exchangeExporter, state *handover.Client) {
	if x := m.conn.suspendedExchange; x != nil {
		state.Exchange = exchanges.export(x)
	}
	for _, t := range m.streams {
		stream := handover.Stream{Index: t.stream.Index(), IsGRPC: t.isGRPC, Discard: t.suspendedDiscard}
		if t.suspendedExchange != nil {
			stream.Exchange = exchanges.export(t.suspendedExchange)
		}
		state.Streams = append(state.Streams, stream)
	}
}

func exportProtocol(c *clientConn, state *handover.Client) {
	state.Opening, state.Linger = c.suspendedOpening, c.suspendedLinger
	state.HasServedRequest, state.IsReadingHead, state.Deadline = c.servedRequestCount > 0, c.isReadingHead, monotime.FromTime(c.deadline)
	state.Shutdown, state.RefusesRequests = c.ownShutdown.export(), c.refusesRequests
	switch {
	case c.http2 != nil:
		state.HTTP2 = http2.Export(c.http2.Conn)
		for _, stream := range state.Streams {
			if stream.HasStarted() { // an exchange has its own copy of the head
				state.HTTP2.Streams[stream.Index-1].Receive.RequestHead = nil
			}
		}
	case state.Linger != nil:
	case c.tcp != nil:
		state.TCP = new(c.tcp.Export())
	case c.http1 != nil:
		state.HTTP1 = new(c.http1.Export())
	}
}

func exportTransport(c *clientConn, sockets *socket.Exporter, state *handover.Client) {
	c.waiter.Stop()
	if tlsConn, ok := c.transport.(*tlsconn.Conn); ok {
		state.TLS, state.ClientChain = new(tlsConn.Export()), c.peer.tls.clientChain
	}
	state.Listener, state.Addr, state.Socket = c.peer.listener.cfg.Address, c.peer.Addr, sockets.Export(c.sock)
}
