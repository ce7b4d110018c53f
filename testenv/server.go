package testenv

import (
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
)

// Server is an upstream that serves an http.Handler in the test's process.
type Server struct {
	Endpoint
	closedCount atomic.Int64
}

// Serve starts a server on a free port. For a [Load] or a [WebSocket], use a [sampleapp.App] as the
// handler.
func Serve(t testing.TB, handler http.Handler) *Server {
	t.Helper()
	return ServeAt(t, ReserveAddr(t), handler)
}

// ServeAt starts a server on an address from [ReserveAddr] or [NewUnixAddr].
func ServeAt(t testing.TB, addr string, handler http.Handler) *Server {
	t.Helper()
	s := new(Server)
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.requestCount.Add(1)
			handler.ServeHTTP(w, r)
		}),
		ConnState: s.trackConnState,
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	s.start(t, addr, func(listener net.Listener) { _ = server.Serve(listener) }) // returns when the listener closes
	return s
}

// ServeSample starts the sample application, under that name, on a free port.
func ServeSample(t testing.TB, name string) *Server {
	t.Helper()
	return Serve(t, sampleapp.App{Name: name})
}

func (s *Server) trackConnState(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.recordConn(conn)
	case http.StateClosed, http.StateHijacked:
		s.closedCount.Add(1)
	}
}

// OpenConnectionCount returns the number of open connections, excluding hijacked ones.
func (s *Server) OpenConnectionCount() int {
	closedCount := int(s.closedCount.Load())
	return s.ConnectionCount() - closedCount
}
