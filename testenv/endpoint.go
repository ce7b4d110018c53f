package testenv

import (
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// NewUnixAddr returns the address of a Unix socket for an origin to listen on.
func NewUnixAddr(t testing.TB) string {
	t.Helper()
	return "unix:" + filepath.Join(TempDir(t), "origin.sock")
}

// Endpoint is the listener of an [Origin] or a [Server]. It can stop and listen again on the same
// address.
type Endpoint struct {
	Addr string // in the syntax of the config file

	t            testing.TB
	serve        func(net.Listener)
	serveGroup   sync.WaitGroup
	requestCount atomic.Int64

	mu       sync.Mutex
	listener net.Listener
	conns    []net.Conn
}

func (e *Endpoint) start(t testing.TB, addr string, serve func(net.Listener)) {
	t.Helper()
	e.t, e.Addr, e.serve = t, addr, serve
	e.ResumeListening()
	t.Cleanup(e.Stop)
}

// ResumeListening listens on Addr again after StopListening or Stop.
func (e *Endpoint) ResumeListening() {
	e.t.Helper()
	listener, err := net.Listen(splitNetwork(e.Addr))
	failOnError(e.t, err)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.listener = listener
	e.serveGroup.Go(func() { e.serve(listener) })
}

// StopListening closes the listener. Accepted connections stay open.
func (e *Endpoint) StopListening() {
	e.mu.Lock()
	listener := e.listener
	e.mu.Unlock()
	// A child process that a parallel test is forking has a copy of the descriptor until it calls
	// exec. On Linux, shutdown stops the socket for every copy.
	if raw, err := listener.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RD) })
	}
	listener.Close()
	e.serveGroup.Wait()
}

// Stop closes the listener and every connection, as the exit of a process would.
func (e *Endpoint) Stop() {
	e.StopListening()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, conn := range e.conns {
		conn.Close()
	}
}

// recordConn stores an accepted connection and returns its number, which starts at 1.
func (e *Endpoint) recordConn(conn net.Conn) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.conns = append(e.conns, conn)
	return len(e.conns)
}

// ConnectionCount returns the number of connections accepted so far.
func (e *Endpoint) ConnectionCount() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.conns)
}

// RequestCount returns the number of request heads received so far.
func (e *Endpoint) RequestCount() int { return int(e.requestCount.Load()) }
