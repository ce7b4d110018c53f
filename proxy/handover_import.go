package proxy

import (
	"errors"
	"fmt"
	"time"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/tcp"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
)

var errNotAccepting = errors.New("this generation has stopped accepting connections")

// ImportGroup serves connections from another process under this server's config. Each of their
// exchanges has its upstream lease before ImportGroup returns.
//
// ImportGroup takes ownership of fds. On an error it has closed them without any read or write, so the
// sender may continue with its own copies.
func (s *Server) ImportGroup(group *handover.Group, fds *fdtable.Table) error {
	defer fds.Close()
	socket.YieldToGoroutines() // lets the calling goroutine import the next group
	listeners, err := s.beginImport()
	if err != nil {
		return err
	}
	defer s.acceptGroup.Done()
	if err := errors.Join(group.Validate(), socket.CheckFDReserve(fds.List())); err != nil {
		return err
	}
	clientListeners, err := admitGroup(s, group, listeners)
	if err != nil {
		return err
	}
	imported, err := importGroup(s, group, fds, clientListeners)
	if err != nil {
		return err
	}
	imported.start()
	return nil
}

// beginImport returns the listeners. On success the caller must call s.acceptGroup.Done, because
// StopAccepting waits for s.acceptGroup.
func (s *Server) beginImport() ([]*listener, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.listeners) == 0 {
		return nil, errNotAccepting
	}
	s.acceptGroup.Add(1)
	return s.listeners, nil
}

// importedGroup is a group whose tasks have not started. Until they start, nothing has been read from
// or written to its sockets.
type importedGroup struct {
	upstreams *upstreamconn.Importer
	exchanges *exchangeImporter
	clients   []*importedClient
}

type importedClient struct {
	conn    *clientConn
	streams []*streamTask
	pins    importedPins
}

// importGroup builds the connections of a valid group. listeners has the listener of each client.
func importGroup(s *Server, group *handover.Group, fds *fdtable.Table, listeners []*listener) (*importedGroup, error) {
	upstreams := &upstreamconn.Importer{Sockets: &socket.Importer{FDs: fds, States: group.Sockets}, Limits: &s.cfg.Limits}
	g := &importedGroup{upstreams: upstreams, exchanges: &exchangeImporter{upstreams: upstreams, routes: group.Routes}}
	err := upstreams.ImportSharedConns(group.SharedConns)
	for index := 0; err == nil && index < len(group.Clients); index++ {
		err = g.importClient(&group.Clients[index], listeners[index])
	}
	if err == nil {
		err = upstreams.CheckStreamOwners()
	}
	if err != nil {
		g.discard()
		return nil, err
	}
	return g, nil
}

func (g *importedGroup) importClient(state *handover.Client, l *listener) error {
	sock, err := g.upstreams.Sockets.Import(state.Socket, nil, nil)
	if err != nil {
		return err
	}
	c := newClientConn(l, sock, state.Addr)
	client := &importedClient{conn: c}
	g.clients = append(g.clients, client)

	c.deadline, c.isReadingHead = state.Deadline.ToTime(), state.IsReadingHead
	if state.HasServedRequest {
		c.servedRequestCount = 1
	}
	c.ownShutdown, c.refusesRequests = importShutdown(state.Shutdown, failRejectedConnAbort), state.RefusesRequests
	if state.TLS != nil {
		tlsConn, err := tlsconn.Import(sock, *state.TLS)
		if err != nil {
			return err
		}
		c.transport, c.peer.tls = tlsConn, &tlsInfo{clientChain: state.ClientChain}
	}
	if client.pins, err = importPinnedConns(state.PinnedConns, g.upstreams, l.server.pools); err != nil {
		return err
	}
	c.phase, c.suspendedOpening, c.suspendedLinger = selectImportedPhase(state), state.Opening, state.Linger
	return client.importProtocol(state, g.exchanges)
}

// selectImportedPhase returns the phase in which a connection continues.
func selectImportedPhase(state *handover.Client) func(*clientConn) time.Time {
	switch {
	case state.IsAwaitingProxyHeader():
		return (*clientConn).open
	case state.Opening != nil:
		return (*clientConn).selectProtocol
	case state.Linger != nil:
		return (*clientConn).resumeLinger
	case state.TCP != nil:
		return (*clientConn).serveTCP
	case state.HTTP1 != nil:
		return (*clientConn).serveHTTP1
	case state.HTTP2.HasFailed():
		return (*clientConn).waitForStreams
	default:
		return (*clientConn).serveHTTP2
	}
}

func (i *importedClient) importProtocol(state *handover.Client, exchanges *exchangeImporter) (err error) {
	c := i.conn
	var client message.Client
	switch {
	case state.HTTP2 != nil:
		return i.importHTTP2(state, exchanges)
	case state.TCP != nil:
		c.tcp = tcp.NewClient(c.transport)
		c.tcp.Import(state.TCP)
		client = c.tcp
	case state.HTTP1 != nil:
		c.acquireHTTP1().Import(state.HTTP1)
		client = c.http1
	}
	if state.Exchange != nil {
		c.suspendedExchange, err = exchanges.importExchange(state.Exchange, c, &c.peer, c.waiter, client)
	}
	return err
}

func (i *importedClient) importHTTP2(state *handover.Client, exchanges *exchangeImporter) error {
	c := i.conn
	imported, err := http2.ImportServer(state.HTTP2, c.transport, c.getHTTP2Limits(), c.waiter, c.startStream)
	if err != nil {
		return err
	}
	c.http2 = &http2Conn{Conn: imported.Conn}
	for _, streamState := range state.Streams {
		t := &streamTask{conn: c, isGRPC: streamState.IsGRPC, suspendedDiscard: streamState.Discard}
		if t.stream.Stream, err = imported.BindStream(streamState.Index, &t.waiter); err != nil {
			return err
		}
		if !streamState.HasStarted() && state.HTTP2.Streams[streamState.Index-1].Receive.RequestHead == nil {
			return fmt.Errorf("handover: HTTP/2 stream index %d has neither an exchange nor a request head", streamState.Index)
		}
		i.streams = append(i.streams, t)
		if streamState.Exchange != nil {
			if t.suspendedExchange, err = exchanges.importExchange(streamState.Exchange, c, &c.peer, &t.waiter, t.stream); err != nil {
				return err
			}
		}
	}
	return imported.CheckStreamOwners()
}

// start runs every task of the group once, because the poller reports no event for imported bytes.
func (g *importedGroup) start() {
	g.upstreams.Sockets.Start()
	g.upstreams.Start()
	for _, client := range g.clients {
		c := client.conn
		if c.suspendedOpening == nil || !c.suspendedOpening.IsAwaitingProxyHeader {
			c.peer.adoptConnSlot()
		}
		client.pins.start(&c.peer)
		c.server.addConn(c)
		for _, t := range client.streams {
			t.waiter.Start(t)
		}
		c.waiter.Start(c)
	}
}

// discard frees the group without any effect that a client or an upstream can observe.
func (g *importedGroup) discard() {
	g.upstreams.Discard()
	for _, client := range g.clients {
		c := client.conn
		if c.http2 != nil {
			http2.Discard(c.http2.Conn)
		}
		for _, t := range client.streams {
			if t.suspendedExchange != nil {
				discardImported(t.suspendedExchange)
			}
		}
		if c.suspendedExchange != nil {
			discardImported(c.suspendedExchange)
		}
		c.releaseProtocolState()
		c.sock.Close()
	}
}
