package socket

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// retryUntilReady calls operation in a task, and again after each wake-up, until operation returns
// something other than ErrWouldBlock.
func retryUntilReady(t *testing.T, w *Waiter, operation func() error) (err error) {
	t.Helper()
	<-startTask(w, func() {
		deadline := time.Now().Add(testTimeout)
		for err = operation(); errors.Is(err, transport.ErrWouldBlock); err = operation() {
			if w.Wait(deadline); !w.Now().Before(deadline) {
				return
			}
		}
	})
	if errors.Is(err, transport.ErrWouldBlock) {
		t.Fatal("the call still returned ErrWouldBlock after " + testTimeout.String())
	}
	return err
}

func newConnPair(t *testing.T, b *balancer, onIdleEvent func()) (*Conn, *Waiter, *net.TCPConn) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	expect.NoError(t, err)
	defer ln.Close()
	w := newWaiter(t, b.schedulers[0])
	conn, err := Dial(ln.Addr().(*net.TCPAddr).AddrPort(), w, onIdleEvent)
	expect.NoError(t, err)
	t.Cleanup(conn.Close)
	expect.NoError(t, retryUntilReady(t, w, conn.CheckConnected))
	peer, err := ln.AcceptTCP()
	expect.NoError(t, err)
	t.Cleanup(func() { peer.Close() })
	return conn, w, peer
}

func readFull(t *testing.T, conn *Conn, w *Waiter, size int) []byte {
	t.Helper()
	buffer, offset := make([]byte, size), 0
	expect.NoError(t, retryUntilReady(t, w, func() error {
		for offset < size {
			if !conn.IsReadable() {
				return transport.ErrWouldBlock
			}
			n, err := conn.Read(buffer[offset:])
			if offset += n; err != nil {
				return err
			}
		}
		return nil
	}))
	return buffer
}

// useBuffers makes the poller receive and send for a dialled connection.
func useBuffers(t *testing.T, conn *Conn, w *Waiter, peer *net.TCPConn) {
	t.Helper()
	_, err := conn.Write([]byte("x"), nil)
	expect.NoError(t, err)
	_, err = peer.Read(make([]byte, 1))
	expect.NoError(t, err)
	waitUntil(t, "the poller to receive the input", func() bool {
		sendByte := sync.OnceValues(func() (int, error) { return peer.Write([]byte("x")) })
		expect.NoError(t, retryUntilReady(t, w, func() error {
			if _, err := sendByte(); err != nil { // the task must be waiting when the byte arrives
				return err
			}
			if !conn.IsReadable() {
				return transport.ErrWouldBlock
			}
			_, err := conn.Read(make([]byte, 2)) // a full read would leave the connection readable
			return err
		}))
		conn.mu.Lock()
		defer conn.mu.Unlock()
		return conn.isReceiving || conn.scheduler.poller.ring == nil && conn.shouldReceive()
	})
}

func TestRead_ShortReadKeepsEOFReadable(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		useBuffers(t, conn, w, peer)
		_, err := peer.Write([]byte("last"))
		expect.NoError(t, errors.Join(err, peer.CloseWrite()))
		expect.NoError(t, retryUntilReady(t, w, func() error {
			if conn.PeerState() != transport.PeerHalfClosed {
				return transport.ErrWouldBlock
			}
			return nil
		}))
		buffer := make([]byte, 100)
		if n, err := conn.Read(buffer); string(buffer[:n]) != "last" || !conn.IsReadable() {
			t.Fatalf("read %q (%v); IsReadable is then %t, expected true", buffer[:n], err, conn.IsReadable())
		}
		if _, err := conn.Read(buffer); !errors.Is(err, io.EOF) {
			t.Fatalf("Read returned %v, expected EOF", err)
		}
	})
}

func TestPoller_LosesNoEventUnderLoad(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		useBuffers(t, conn, w, peer)
		go func() { _, _ = io.Copy(peer, peer) }() // ends with the test
		const totalBytes = 32 << 20
		sentBytes, receivedBytes, buffer := 0, 0, make([]byte, 30_000)
		expect.NoError(t, retryUntilReady(t, w, func() error {
			for hasProgressed := true; hasProgressed; {
				writeSize, readSize := 0, 0
				if sentBytes < totalBytes {
					writeSize, _ = conn.Write(buffer[:min(totalBytes-sentBytes, 1+sentBytes%len(buffer))], nil)
				}
				if conn.IsReadable() {
					readSize, _ = conn.Read(buffer)
				}
				sentBytes, receivedBytes, hasProgressed = sentBytes+writeSize, receivedBytes+readSize, writeSize+readSize > 0
			}
			if receivedBytes < totalBytes {
				return transport.ErrWouldBlock
			}
			return nil
		}))
	})
}

func TestIdleConn_ReportsPeerClose(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		closed := make(chan struct{}, 8)
		conn, w, peer := newConnPair(t, b, func() { closed <- struct{}{} })
		useBuffers(t, conn, w, peer)
		if conn.Attach(nil); !conn.IsIdle() {
			t.Fatal("IsIdle is false for a new connection, expected true")
		}
		expect.NoError(t, peer.Close())
		<-closed
		if conn.IsIdle() {
			t.Fatal("IsIdle is true after the peer closed, expected false")
		}
	})
}

func TestDial_ReportsConnectionRefused(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, _ := newConnPair(t, b, nil)
		refusedConn, err := Dial(conn.LocalAddr(), w, nil) // the port is bound, but has no listener
		if err == nil {
			defer refusedConn.Close()
			err = retryUntilReady(t, w, refusedConn.CheckConnected)
		}
		if !errors.Is(err, syscall.ECONNREFUSED) || IsResourceExhausted(err) {
			t.Fatalf("the dial returned %v, expected ECONNREFUSED", err)
		}
	})
}

func TestRead_ReportsResetConsumedByWrite(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		useBuffers(t, conn, w, peer)
		expect.NoError(t, errors.Join(peer.SetLinger(0), peer.Close()))
		expect.NoError(t, retryUntilReady(t, w, func() error {
			if conn.PeerState() != transport.PeerClosed {
				return transport.ErrWouldBlock
			}
			return nil
		}))
		if _, err := conn.Write([]byte("x"), nil); err == nil {
			t.Fatal("Write succeeded after a reset, expected an error")
		}
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("Read returned %v, expected ECONNRESET", err)
		}
	})
}

// On darwin every read event sets the urgent flag. A short read must still clear the readable flag, or
// the connection would appear to have a pipelined request.
func TestRead_ShortReadClearsReadableWithUrgentFlag(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		conn.readyFlags.Or(urgent)
		_, err := peer.Write([]byte("request"))
		expect.NoError(t, err)
		expect.NoError(t, retryUntilReady(t, w, func() error {
			if !conn.IsReadable() {
				return transport.ErrWouldBlock
			}
			return nil
		}))
		buffer := make([]byte, 100)
		if n, err := conn.Read(buffer); string(buffer[:n]) != "request" || conn.IsReadable() {
			t.Fatalf("read %q (%v); IsReadable is then %t, expected false", buffer[:n], err, conn.IsReadable())
		}
	})
}
