package replay

import (
	"io"
	"math"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// socketSource is a message.RawSource for a body of known length.
type socketSource struct {
	conn           *socket.Conn
	remainingBytes int64
}

func (s *socketSource) Next() ([]byte, error) {
	if s.remainingBytes == 0 {
		return nil, io.EOF
	}
	chunk := make([]byte, min(s.remainingBytes, blockSize))
	n, err := s.conn.Read(chunk)
	s.ConsumeRaw(n)
	return chunk[:n], err
}

func (s *socketSource) Trailers() message.Fields               { return nil }
func (s *socketSource) RawInput() (transport.Transport, int64) { return s.conn, s.remainingBytes }
func (s *socketSource) ConsumeRaw(n int)                       { s.remainingBytes -= int64(n) }

// spliceCase is a socket.Task that reads a body as a relay does, and then replays it.
type spliceCase struct {
	size, writeSize int
	quotaBytes      int64
	freePipeCount   int
	isExported      bool
	isReplayRefused bool

	t        *testing.T
	listener net.Listener
	waiter   socket.Waiter
	done     chan struct{}
}

func (c *spliceCase) OnFinish() { close(c.done) }

func (c *spliceCase) Run() time.Time {
	t, content := c.t, make([]byte, c.size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // never fails
	go c.sendContent(content)
	conn, err := socket.Dial(c.listener.Addr().(*net.TCPAddr).AddrPort(), &c.waiter, nil)
	if err != nil {
		t.Error(err)
		return time.Time{}
	}
	defer conn.Close()
	c.retryWhileBlocked(conn.CheckConnected)
	c.retryWhileBlocked(func() error { return conn.Prefetch(min(c.size, 512<<10)) }) // makes the first splice large
	conn.EndPrefetch()

	var body Body
	src, quota := &socketSource{conn, int64(c.size)}, NewQuota(t.TempDir(), c.quotaBytes, func(error) {})
	body.Begin(src, int64(c.size), quota, &c.waiter)
	actual, splicedBytes := c.readAttempt(&body, conn)
	if !slices.Equal(actual, content) || (splicedBytes == 0) != (c.freePipeCount == 0) {
		t.Errorf("the first attempt spliced %d bytes, and read %d bytes; equal to the content: %t", splicedBytes, len(actual), slices.Equal(actual, content))
	}
	if c.isExported {
		fds := new(fdtable.Table)
		state := body.Export(fds)
		if err := body.Import(&state, src, sentBytes(1), quota, &c.waiter, fds); err != nil {
			t.Error(err)
		}
	}
	if canReplay := body.PrepareReplay(); canReplay == c.isReplayRefused {
		t.Errorf("PrepareReplay returned %t", canReplay)
	} else if canReplay {
		if actual, _ = c.readAttempt(&body, conn); !slices.Equal(actual, content) {
			t.Errorf("the replay of %d bytes differs from the content", len(actual))
		}
	}
	if body.Close(); quota.GetUsedBytes() != 0 || quota.freeMemoryBytes.Load() != maxSharedMemory {
		t.Errorf("after Close, %d bytes are reserved, and %d bytes of memory are free", quota.GetUsedBytes(), quota.freeMemoryBytes.Load())
	}
	return time.Time{}
}

// sendContent makes each write a separate packet fragment. The kernel merges the writes of one thread
// that are adjacent in memory, so it separates them with a write to another socket.
func (c *spliceCase) sendContent(content []byte) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	conn, err := c.listener.Accept()
	if err != nil {
		return // the reader fails the test, as it does after the errors below
	}
	defer conn.Close()
	separator, err := net.Dial("tcp", c.listener.Addr().String())
	if err != nil {
		return
	}
	defer separator.Close()
	for chunk := range slices.Chunk(content, c.writeSize) {
		_, _ = conn.Write(chunk)
		_, _ = separator.Write([]byte{0})
	}
	_, _ = conn.Read(make([]byte, 1)) // returns when the reader closes
}

func (c *spliceCase) retryWhileBlocked(call func() error) {
	for deadline := time.Now().Add(10 * time.Second); call() == transport.ErrWouldBlock && time.Now().Before(deadline); {
		c.waiter.Wait(deadline)
	}
}

func (c *spliceCase) readAttempt(body *Body, conn *socket.Conn) (actual []byte, splicedBytes int) {
	pipe := socket.AcquirePipe()
	defer pipe.Release()
	readChunk := func() error {
		if _, maxBytes := body.RawInput(); maxBytes > 0 && body.BeginSplice() {
			switch n, err := pipe.Fill(conn, maxBytes); err {
			case nil:
				body.ConsumePipe(pipe)
				if splicedBytes += n; pipe.Len() > 0 {
					actual = append(actual, pipe.ReadAll()...)
				}
				return nil
			case transport.ErrWouldBlock:
				return err
			}
		}
		chunk, err := body.Next()
		actual = append(actual, chunk...)
		return err
	}
	body.Rewind(sentBytes(1), int64(c.size))
	for err := error(nil); err == nil; {
		c.retryWhileBlocked(func() error {
			err = readChunk()
			return err
		})
	}
	return actual, splicedBytes
}

func acquireAllTeePipes() (pipes []*socket.TeePipe) {
	for pipe := socket.AcquireTeePipe(); pipe != nil; pipe = socket.AcquireTeePipe() {
		pipes = append(pipes, pipe)
	}
	return pipes
}

func releaseTeePipes(pipes []*socket.TeePipe) {
	for _, pipe := range pipes {
		pipe.Release()
	}
}

func TestBody_ReplaysSplicedBytes(t *testing.T) {
	const size, largeSize, quotaBytes = mebibyte, 6 * mebibyte, 16 * mebibyte
	for name, c := range map[string]*spliceCase{
		"large fragments":       {size: size, writeSize: size, quotaBytes: quotaBytes, freePipeCount: math.MaxInt},
		"small fragments":       {size: size, writeSize: 1448, quotaBytes: quotaBytes, freePipeCount: math.MaxInt},
		"pipe that cannot grow": {size: size, writeSize: 1448, quotaBytes: quotaBytes, freePipeCount: 1},
		"no pipe":               {size: size, writeSize: size, quotaBytes: quotaBytes},
		"spool in a file":       {size: largeSize, writeSize: size, quotaBytes: quotaBytes, freePipeCount: math.MaxInt},
		"export":                {size: size, writeSize: size, quotaBytes: quotaBytes, freePipeCount: math.MaxInt, isExported: true},
		"export with a file":    {size: largeSize, writeSize: size, quotaBytes: quotaBytes, freePipeCount: math.MaxInt, isExported: true},
		"quota exceeded":        {size: size, writeSize: size, quotaBytes: size / 4, freePipeCount: math.MaxInt, isReplayRefused: true},
		"no quota, no growth":   {size: size, writeSize: 1448, freePipeCount: 1, isReplayRefused: true},
	} {
		t.Run(name, func(t *testing.T) {
			pipes := acquireAllTeePipes()
			expect.Greater(t, "the number of available pipes", len(pipes), 0)
			c.freePipeCount = min(c.freePipeCount, len(pipes)) // other processes of the user may have reached its limit
			releaseTeePipes(pipes[:c.freePipeCount])
			defer releaseTeePipes(pipes[c.freePipeCount:])

			listener, err := net.Listen("tcp", "127.0.0.1:0")
			expect.NoError(t, err)
			defer listener.Close()
			c.t, c.listener, c.done = t, listener, make(chan struct{})
			c.waiter.Start(c)
			<-c.done
		})
	}
}
