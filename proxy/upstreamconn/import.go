package upstreamconn

import (
	"errors"
	"fmt"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// Importer rebuilds the connections that an Exporter has exported. It does no I/O, and owns the
// connections until Start. Call ImportSharedConns first, and either Start or Discard last.
//
// An imported connection carries only its imported streams. It is not pooled, because this process's
// config may have another protocol or other TLS settings for the address.
type Importer struct {
	Sockets *socket.Importer
	Limits  *config.Limits

	bases       []*baseConn
	sharedConns []importedSharedConn
}

type importedSharedConn struct {
	conn    *SharedConn
	streams *http2.Imported
}

// ImportSharedConns imports the result of Exporter.Finish.
func (i *Importer) ImportSharedConns(states []SharedConnState) error {
	for index := range states {
		if err := i.importSharedConn(&states[index]); err != nil {
			return err
		}
	}
	return nil
}

func (i *Importer) importSharedConn(state *SharedConnState) (err error) {
	c := &SharedConn{base: new(baseConn), waiter: new(socket.Waiter)}
	if state.Transport.Socket == 0 && state.HTTP2.HasFailed() {
		c.closeOnce.Do(func() { c.taskState = taskFinished })
	} else if c.base, err = i.importTransport(state.Transport, nil, c.waiter); err != nil {
		return err
	}
	if len(state.HTTP2.Streams) == 0 {
		return errors.New("invalid upstream connection state: an HTTP/2 connection has no streams")
	}
	streams, err := http2.ImportClient(&state.HTTP2, c.base.transport, newH2Limits(i.Limits, c.base), c.waiter)
	if err != nil {
		return err
	}
	c.Conn = streams.Conn
	i.sharedConns = append(i.sharedConns, importedSharedConn{c, streams})
	return nil
}

func (i *Importer) importTransport(state TransportState, u *upstream.Upstream, w *socket.Waiter) (base *baseConn, err error) {
	base = &baseConn{upstream: u}
	if base.sock, err = i.Sockets.Import(state.Socket, w, base.onIdleEvent); err != nil {
		return nil, err
	}
	base.transport, i.bases = base.sock, append(i.bases, base)
	if state.TLS != nil {
		if base.tlsConn, err = tlsconn.Import(base.sock, *state.TLS); err != nil {
			return nil, err
		}
		base.transport = base.tlsConn
	}
	return base, nil
}

// ImportStream returns a Stream to u that continues from state. The stream's events wake w, which must
// not be nil.
func (i *Importer) ImportStream(state StreamState, u *upstream.Upstream, w *socket.Waiter) (Stream, error) {
	if err := state.validate(); err != nil {
		return nil, err
	}
	if state.HTTP2 != nil {
		return i.bindSharedStream(state, u, w)
	}
	base, err := i.importTransport(state.Transport, u, w)
	if err != nil {
		return nil, err
	}
	if state.TCP != nil {
		c := newTCPConn(base)
		c.Import(state.TCP)
		return c, nil
	}
	c := newHTTP1Conn(base, i.Limits.Head, false)
	c.isReused = state.IsReused
	c.Import(state.HTTP1)
	return c, nil
}

func (i *Importer) bindSharedStream(state StreamState, u *upstream.Upstream, w *socket.Waiter) (Stream, error) {
	index := state.HTTP2.ConnIndex
	if index < 0 || index >= len(i.sharedConns) {
		return nil, fmt.Errorf("invalid upstream stream state: ConnIndex is %d, and there are %d connections", index, len(i.sharedConns))
	}
	stream, err := i.sharedConns[index].streams.BindStream(state.HTTP2.StreamIndex, w)
	if err != nil {
		return nil, err
	}
	c := i.sharedConns[index].conn
	c.base.upstream = u
	c.unpooledHandleCount.Add(1)
	return &h2Handle{ClientStream: http2.ClientStream{Stream: stream}, conn: c, isReused: state.IsReused}, nil
}

// CheckStreamOwners returns an error if ImportStream has not been called for one of the HTTP/2 streams.
func (i *Importer) CheckStreamOwners() error {
	for _, imported := range i.sharedConns {
		if err := imported.streams.CheckStreamOwners(); err != nil {
			return err
		}
	}
	return nil
}

// Start passes the connections to the owners of their streams. Call it before those owners run.
func (i *Importer) Start() {
	for _, imported := range i.sharedConns {
		if c := imported.conn; c.taskState == taskRunning {
			c.waiter.Start(c)
		}
	}
}

// Discard closes this process's descriptors, without any effect that an upstream can observe.
func (i *Importer) Discard() {
	for _, imported := range i.sharedConns {
		http2.Discard(imported.conn.Conn)
	}
	for _, base := range i.bases {
		base.close()
	}
}
