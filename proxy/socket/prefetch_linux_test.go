package socket

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestPrefetch_HoldsMoreThanDefaultBuffer(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		const size = 768 << 10
		conn, w, peer := newConnPair(t, b, nil)
		expect.ErrorIs(t, conn.Prefetch(size), transport.ErrWouldBlock)
		go func() { _, _ = peer.Write(make([]byte, size)) }() // after a failed write, Prefetch times out
		expect.NoError(t, retryUntilReady(t, w, func() error { return conn.Prefetch(size) }))
		conn.EndPrefetch()
		buffer := make([]byte, 2*size)
		n, err := conn.Read(buffer)
		expect.NoError(t, err)
		expect.Equal(t, "bytes of the first read", n, size)

		// The low-water mark must be 1 again, or the poller would not report this byte.
		_, err = peer.Write([]byte("x"))
		expect.NoError(t, err)
		expect.NoError(t, retryUntilReady(t, w, func() error {
			if !conn.IsReadable() {
				return transport.ErrWouldBlock
			}
			_, err := conn.Read(buffer)
			return err
		}))
	})
}

// A pipelined request may arrive before or after Prefetch. Splicing the body must not hide it.
func TestPrefetch_KeepsLaterBytesReadable(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		const body = "body"
		for _, c := range []struct{ beforePrefetch, afterPrefetch string }{{body + "x", ""}, {body, "x"}} {
			conn, w, peer := newConnPair(t, b, nil)
			_, err := peer.Write([]byte(c.beforePrefetch))
			expect.NoError(t, err)
			expect.NoError(t, retryUntilReady(t, w, func() error { return conn.Prefetch(len(body)) }))
			conn.EndPrefetch()
			expect.Equal(t, "IsReadable before the splice", conn.IsReadable(), true)
			_, err = peer.Write([]byte(c.afterPrefetch))
			expect.NoError(t, err)

			pipe := AcquirePipe()
			_, err = pipe.Fill(conn, int64(len(body)))
			expect.NoError(t, err)
			expect.Equal(t, "the spliced bytes", string(pipe.ReadAll()), body)
			pipe.Release()
			buffer := make([]byte, 2)
			expect.NoError(t, retryUntilReady(t, w, func() error {
				if !conn.IsReadable() {
					return transport.ErrWouldBlock
				}
				_, err := conn.Read(buffer)
				return err
			}))
			expect.Equal(t, "the byte after the body", buffer[0], 'x')
		}
	})
}

func getTCPInfo(t *testing.T, fd int) *unix.TCPInfo {
	t.Helper()
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	expect.NoError(t, err)
	return info
}

// Without the window update, a peer that has filled the window waits at least 200 ms to probe it.
func TestPrefetch_SendsWindowUpdate(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, _, peer := newConnPair(t, b, nil)
		go func() { _, _ = peer.Write(make([]byte, 2<<20)) }() // fails when the test closes peer
		peerSocket, err := peer.SyscallConn()
		expect.NoError(t, err)
		for deadline, isProbing := time.Now().Add(testTimeout), false; !isProbing; time.Sleep(time.Millisecond) {
			expect.Equal(t, "the peer fills the window in time", time.Now().Before(deadline), true)
			expect.NoError(t, peerSocket.Control(func(fd uintptr) { isProbing = getTCPInfo(t, int(fd)).Backoff > 0 }))
		}
		segmentCount := getTCPInfo(t, conn.fd).Segs_out
		expect.ErrorIs(t, conn.Prefetch(1<<20), transport.ErrWouldBlock)
		expect.Less(t, "segments sent before Prefetch", segmentCount, getTCPInfo(t, conn.fd).Segs_out)
	})
}

// Linux stops advertising a window before the buffer is full, so the buffer needs a margin.
func TestPrefetch_GrowsBufferWithMargin(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		for _, size := range []int{64 << 10, 100 << 10, 1 << 20} {
			conn, _, _ := newConnPair(t, b, nil)
			expect.ErrorIs(t, conn.Prefetch(size), transport.ErrWouldBlock)
			expect.AtMost(t, "the size plus two segments", size+2*maxSegmentSize, conn.getReceiveBufferSize())
		}
	})
}

func TestPrefetch_EndsWhenPeerCloses(t *testing.T) {
	runOnBackends(t, func(t *testing.T, b *balancer) {
		conn, w, peer := newConnPair(t, b, nil)
		expect.ErrorIs(t, conn.Prefetch(100), transport.ErrWouldBlock)
		expect.NoError(t, peer.CloseWrite())
		expect.ErrorIs(t, retryUntilReady(t, w, func() error { return conn.Prefetch(100) }), errors.ErrUnsupported)
	})
}
