package transport

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

const seedCount, operationCount = 20, 200

// randomTransport reads and writes random amounts of data, and sometimes returns ErrWouldBlock.
type randomTransport struct {
	Transport
	random *rand.Rand
	data   *rand.ChaCha8
	// transferred holds the bytes that Read has returned or Write has accepted, and that the test has
	// not checked yet.
	transferred []byte
}

func newRandomTransport(seed uint64) *randomTransport {
	return &randomTransport{random: rand.New(rand.NewPCG(seed, 0)), data: rand.NewChaCha8([32]byte{byte(seed)})}
}

// pickSize returns a size from 1 to LargeBufferSize. Small sizes are more likely.
func (r *randomTransport) pickSize() int {
	return 1 + r.random.IntN(LargeBufferSize>>r.random.IntN(12))
}

func (r *randomTransport) generateBytes(size int) []byte {
	b := make([]byte, size)
	_, _ = r.data.Read(b) // never fails
	return b
}

func (r *randomTransport) IsReadable() bool { return r.random.IntN(8) > 0 }
func (r *randomTransport) Flush() error     { return nil }

func (r *randomTransport) Read(p []byte) (int, error) {
	if r.random.IntN(8) == 0 {
		return 0, ErrWouldBlock
	}
	n := copy(p, r.generateBytes(min(len(p), r.pickSize())))
	r.transferred = append(r.transferred, p[:n]...)
	return n, nil
}

func (r *randomTransport) Write(first, second []byte) (int, error) {
	if r.random.IntN(4) == 0 {
		return 0, ErrWouldBlock
	}
	n := min(len(first)+len(second), r.pickSize())
	firstSize := min(n, len(first))
	r.transferred = append(append(r.transferred, first[:firstSize]...), second[:n-firstSize]...)
	return n, nil
}

// overwritePooledBuffers takes every buffer from the pools and overwrites it, as another
// connection would. It fails the test if a buffer was released twice, or is one of inUse.
func overwritePooledBuffers(t *testing.T, inUse ...*Buffer) {
	t.Helper()
	var pooled []*Buffer
	for class := range pools {
		for b, ok := pools[class].Get().(*Buffer); ok; b, ok = pools[class].Get().(*Buffer) {
			expect.False(t, "a buffer is in the pool twice", slices.Contains(pooled, b))
			expect.False(t, "a buffer in the pool is still in use", slices.Contains(inUse, b))
			expect.Equal(t, "the length of a pooled buffer", len(b.bytes), 0)
			clear(b.bytes[:cap(b.bytes)])
			pooled = append(pooled, b)
		}
	}
	for _, b := range pooled {
		b.Release()
	}
}

func TestReader_KeepsUnreadAndPinnedBytesValid(t *testing.T) {
	for seed := range uint64(seedCount) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			source := newRandomTransport(seed)
			reader := NewReader(source)
			var pinned, expectedPinned []byte
			for range operationCount {
				switch operation := source.random.IntN(20); {
				case operation < 7:
					if err := reader.Fill(source.pickSize()); err != nil {
						expect.ErrorIs(t, err, ErrWouldBlock)
					}
				case operation < 14:
					n := min(source.pickSize(), len(reader.Unread()))
					reader.Consume(n)
					source.transferred = source.transferred[n:]
				case operation < 17:
					if pinned == nil {
						pinned, expectedPinned = reader.Unread(), bytes.Clone(reader.Unread())
						reader.Pin()
					}
				case operation < 19:
					reader.Trim()
					pinned, expectedPinned = nil, nil
					expect.Equal(t, "whether the reader has a buffer after Trim", reader.buf != nil, len(source.transferred) > 0)
				default:
					reader.Release()
					pinned, expectedPinned, source.transferred = nil, nil, nil
					expect.DeepEqual(t, "the buffers after Release", []*Buffer{reader.buf, reader.pinnedBuf}, []*Buffer{nil, nil})
				}
				overwritePooledBuffers(t, reader.buf, reader.pinnedBuf)
				expect.EqualBytes(t, "the unread bytes", reader.Unread(), source.transferred)
				expect.EqualBytes(t, "the pinned bytes", pinned, expectedPinned)
			}
		})
	}
}

func TestWriter_SendsEveryByteOnceInOrder(t *testing.T) {
	for seed := range uint64(seedCount) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			destination := newRandomTransport(seed)
			writer := NewWriter(destination)
			var pending []byte // passed to the writer, and not yet accepted by destination
			var sentBytes int64
			for range operationCount {
				data, operation := destination.generateBytes(destination.pickSize()), destination.random.IntN(5)
				var err error
				switch operation {
				case 0:
					err = writer.Write(data)
				case 1:
					writer.Queue(data)
				case 2:
					writer.Commit(append(writer.Begin(), data...))
				default:
					data = nil
					if err = writer.Flush(); err == nil {
						expect.Equal(t, "the buffer after a complete Flush", writer.buf, nil)
					}
				}
				if err != nil {
					expect.ErrorIs(t, err, ErrWouldBlock)
				}
				pending = append(pending, data...)
				clear(data) // the writer must not retain its argument

				overwritePooledBuffers(t, writer.buf)
				expect.EqualBytes(t, "the sent and unsent bytes", slices.Concat(destination.transferred, writer.Unsent()), pending)
				sentBytes += int64(len(destination.transferred))
				expect.Equal(t, "SentBytes", writer.SentBytes(), sentBytes)
				pending, destination.transferred = pending[len(destination.transferred):], nil
			}
		})
	}
}
