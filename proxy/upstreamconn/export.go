package upstreamconn

import (
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// CheckExport returns the error of tlsconn.Conn.CheckExport if s cannot be exported. s may be nil.
func CheckExport(s Stream) error {
	if c := GetSharedConn(s); c != nil {
		return c.exportErr
	}
	return getBaseConn(s).checkExport()
}

// checkExport accepts a nil c.
func (c *baseConn) checkExport() error {
	if c == nil || c.tlsConn == nil {
		return nil
	}
	return c.tlsConn.CheckExport()
}

// Exporter exports the upstream connections of one group of client connections. It writes nothing to them.
// Every task that uses them must have stopped.
type Exporter struct {
	Sockets *socket.Exporter

	sharedConns []*SharedConn
	connIndexes map[*SharedConn]int // the index of each connection in sharedConns
	handles     []*h2Handle
}

// ExportStream returns the state of s. Call it instead of Stream.Finish. s may also be an idle HTTP/1
// connection. The data that an HTTP/2 stream has returned stays valid until Exporter.Finish.
func (e *Exporter) ExportStream(s Stream) StreamState {
	state := StreamState{IsReused: s.IsReused()}
	switch c := s.(type) {
	case *http1Conn:
		state.HTTP1 = new(c.Export())
		c.ClientConn.Finish()
		state.Transport = e.exportTransport(c.baseConn)
	case *tcpConn:
		state.TCP = new(c.Export())
		c.Release()
		state.Transport = e.exportTransport(c.baseConn)
	case *h2Handle:
		state.HTTP2 = &SharedStreamState{ConnIndex: e.addSharedConn(c.conn), StreamIndex: c.Index()}
		e.handles = append(e.handles, c)
	}
	return state
}

func (e *Exporter) exportTransport(c *baseConn) (state TransportState) {
	if c.tlsConn != nil {
		state.TLS = new(c.tlsConn.Export())
	}
	state.Socket = e.Sockets.Export(c.sock)
	return state
}

// addSharedConn returns the index of c in e.sharedConns, and appends c if necessary.
func (e *Exporter) addSharedConn(c *SharedConn) int {
	index, isKnown := e.connIndexes[c]
	if !isKnown {
		if e.connIndexes == nil {
			e.connIndexes = map[*SharedConn]int{}
		}
		index = len(e.sharedConns)
		e.connIndexes[c], e.sharedConns = index, append(e.sharedConns, c)
	}
	return index
}

// Finish exports the HTTP/2 connections of the exported streams. Call it after the last ExportStream.
func (e *Exporter) Finish() []SharedConnState {
	states := make([]SharedConnState, len(e.sharedConns))
	for index, c := range e.sharedConns {
		c.waiter.Stop()
		states[index].HTTP2 = *http2.Export(c.Conn)
		c.closeOnce.Do(func() { states[index].Transport = e.exportTransport(c.base) })
		if c.pool != nil {
			c.pool.removeConn(c)
		}
	}
	for _, handle := range e.handles {
		handle.ClientStream.Close()
		if handle.pool != nil {
			handle.pool.release()
		}
	}
	return states
}
