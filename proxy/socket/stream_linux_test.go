package socket

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newRandomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

// fillSendBuffer makes small writes until the peer's window and the send buffer are full, and returns the
// bytes that Write has accepted. With a ring, the last ones are then still queued.
func fillSendBuffer(t *testing.T, conn *Conn, w *Waiter) []byte {
	t.Helper()
	expect.NoError(t, syscall.SetsockoptInt(conn.fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 32<<10))
	data, offset := newRandomBytes(16<<20), 0
	var err error
	<-startTask(w, func() {
		for err == nil {
			var n int
			n, err = conn.Write(data[offset:offset+5000], nil)
			offset += n
			w.Yield()
		}
	})
	expect.ErrorIs(t, err, transport.ErrWouldBlock)
	return data[:offset]
}

func expectStream(t *testing.T, peer *net.TCPConn, expected []byte) {
	t.Helper()
	received, err := io.ReadAll(peer)
	expect.NoError(t, err)
	expect.EqualBytes(t, "the stream", received, expected)
}

func TestConn_DeliversQueuedBytesToSlowReader(t *testing.T) {
	for name, end := range map[string]func(*Conn){"Close": (*Conn).Close, "CloseWrite": func(c *Conn) { _ = c.CloseWrite() }} {
		t.Run(name, func(t *testing.T) {
			runOnBackends(t, func(t *testing.T, b *balancer) {
				conn, w, peer := newConnPair(t, b, nil)
				useBuffers(t, conn, w, peer)
				written := fillSendBuffer(t, conn, w)
				end(conn)
				expectStream(t, peer, written)
			})
		})
	}
}

func TestConn_BuffersBoundedInput(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		useBuffers(t, conn, w, peer)
		data := newRandomBytes(1 << 20)
		go func() { _, _ = peer.Write(data) }() // after a failed write, readFull times out
		waitUntil(t, "input beyond the limit", func() bool { return conn.UnreadBytes() >= 2*receiveLimit+receiveBufferSize })
		<-startTask(w, func() {}) // a task starts after a poll
		conn.mu.Lock()
		bufferedBytes := len(conn.getInput())
		conn.mu.Unlock()
		expect.Less(t, "the buffered bytes", bufferedBytes, receiveLimit+receiveBufferSize)
		expect.EqualBytes(t, "the stream", readFull(t, conn, w, len(data)), data)
	})
}

func TestConn_ReportsResetAfterHalfClose(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		useBuffers(t, conn, w, peer)
		expect.NoError(t, peer.CloseWrite())
		waitUntil(t, "the FIN", func() bool { return conn.PeerState() == transport.PeerHalfClosed })
		expect.NoError(t, errors.Join(peer.SetLinger(0), peer.Close()))
		waitUntil(t, "the reset", func() bool { return conn.PeerState() == transport.PeerClosed })
	})
}

// A retry of a POST depends on this error, which proves that nothing was sent.
func TestWrite_ReportsResetAfterIsIdle(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		useBuffers(t, conn, w, peer)
		var isIdle bool
		var err error
		<-startTask(w, func() { // the scheduler does not poll during the task
			isIdle = conn.IsIdle()
			_, _ = peer.SetLinger(0), peer.Close()
			waitUntil(t, "the reset", func() bool { return pollReadiness(conn.fd)&disconnected != 0 })
			_, err = conn.Write([]byte("POST"), nil)
		})
		expect.Equal(t, "IsIdle", isIdle, true)
		expect.ErrorIs(t, err, syscall.ECONNRESET)
	})
}

// moveConn exports conn, and imports it for w.
func moveConn(t *testing.T, conn *Conn, exportWaiter, w *Waiter) *Conn {
	t.Helper()
	exporter := Exporter{FDs: new(fdtable.Table), Waiter: exportWaiter}
	index, importer := exporter.Export(conn), Importer{FDs: exporter.FDs}
	expectDone(t, "the export", startTask(exportWaiter, func() { importer.States = exporter.Finish() }))
	imported, err := importer.Import(index, w, nil)
	expect.NoError(t, err)
	t.Cleanup(imported.Close)
	importer.Start()
	return imported
}

func TestExporter_MovesBufferedBytesToEitherBackend(t *testing.T) {
	runOnBackends(t, func(t *testing.T, source *balancer) {
		runOnBackends(t, func(t *testing.T, target *balancer) {
			conn, w, peer := newConnPair(t, source, nil)
			useBuffers(t, conn, w, peer)
			written, input := fillSendBuffer(t, conn, w), newRandomBytes(40<<10)
			expect.NoError(t, conn.CloseWrite())
			_, err := peer.Write(input)
			expect.NoError(t, err)
			expect.Equal(t, "the first byte", readFull(t, conn, w, 1)[0], input[0])

			targetWaiter := newWaiter(t, target.schedulers[0])
			conn = moveConn(t, conn, newWaiter(t, source.schedulers[1]), targetWaiter)
			expect.EqualBytes(t, "the input", readFull(t, conn, targetWaiter, len(input)-1), input[1:])
			expectStream(t, peer, written)
		})
	})
}

// The connection echoes through its peer, while it changes its scheduler and back end between writes of
// all sizes.
func TestConn_KeepsStreamWhileMoving(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		var waiters []*Waiter
		for _, other := range testBalancers() {
			waiters = append(waiters, newWaiter(t, other.schedulers[0]), newWaiter(t, other.schedulers[1]))
		}
		conn, w, peer := newConnPair(t, b, nil)
		go func() { _, _ = io.Copy(peer, peer) }() // ends with the test
		random, data := rand.New(rand.NewPCG(1, 2)), newRandomBytes(32<<10)
		for range 300 {
			message := data[random.IntN(100):][:1+random.IntN(1<<random.IntN(15))]
			unsent := message
			expect.NoError(t, retryUntilReady(t, w, func() error {
				for len(unsent) > 0 {
					n, err := conn.Write(unsent[:len(unsent)/2], unsent[len(unsent)/2:])
					if unsent = unsent[n:]; err != nil {
						return err
					}
				}
				return nil
			}))
			next := waiters[random.IntN(len(waiters))]
			if next.scheduler.Load().balancer == w.scheduler.Load().balancer {
				conn.Attach(next)
			} else {
				conn = moveConn(t, conn, w, next)
			}
			w = next
			expect.EqualBytes(t, "the echo", readFull(t, conn, w, len(message)), message)
		}
	})
}
