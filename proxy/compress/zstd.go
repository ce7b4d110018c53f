package compress

import (
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxZstdEncoders limits the number of responses that hold a zstd encoder. The count is checked
	// and incremented in separate steps, so concurrent responses can exceed the limit slightly.
	maxZstdEncoders = 64
	// zstdWindowSize determines the memory use of the encoder and the decoder. RFC 9659 allows up to 8
	// MB. A larger value requires a new handover format, because an imported frame has already
	// declared its window size to the client.
	zstdWindowSize = 256 << 10
)

var (
	zstdEncoderCount atomic.Int32
	zstdWriterPool   = sync.Pool{New: func() any {
		// NewWriter fails only for an invalid option. With a concurrency of 1 it starts no goroutine.
		// A frame has no checksum, because the state of the hash cannot be exported.
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithWindowSize(zstdWindowSize), zstd.WithLowerEncoderMem(true), zstd.WithZeroFrames(true), zstd.WithEncoderCRC(false))
		return w
	}}
)

// zstdEncoder keeps its writer across flushes. Releasing the writer would end the frame, and a body
// that is truncated between frames decodes as complete.
type zstdEncoder struct{ writer *zstd.Encoder }

func (z *zstdEncoder) open(out *outputBuffer) {
	zstdEncoderCount.Add(1)
	z.writer = zstdWriterPool.Get().(*zstd.Encoder)
	z.writer.Reset(out)
}

// continueFrame makes a newly opened encoder append its blocks to a frame that another encoder began.
//
// A decoder carries history, entropy tables and repeat offsets from one block to the next (RFC 8878
// §3.1.1.3). The new encoder does not know those values, and never depends on them. It refers only to
// its own history and tables. With SpeedFastest, it uses a repeat offset only after it has written
// three explicit offsets in the same block. Those three offsets replace the decoder's earlier repeat
// offsets.
func (z *zstdEncoder) continueFrame(out *outputBuffer) { z.writer.Reset(&frameHeaderFilter{out: out}) }

func (z *zstdEncoder) write(p []byte) { _, _ = z.writer.Write(p) }

func (z *zstdEncoder) flush() { _ = z.writer.Flush() }

func (z *zstdEncoder) close() { _ = z.writer.Close() }

func (z *zstdEncoder) release() {
	zstdWriterPool.Put(z.writer)
	z.writer = nil
	zstdEncoderCount.Add(-1)
}

// frameHeaderFilter removes the frame header from the output of an encoder.
type frameHeaderFilter struct {
	out             *outputBuffer
	isHeaderRemoved bool
}

func (f *frameHeaderFilter) Write(p []byte) (int, error) {
	var header zstd.Header
	if !f.isHeaderRemoved {
		if err := header.Decode(p); err != nil { // the encoder's first write has the whole header
			return 0, err
		}
		f.isHeaderRemoved = true
	}
	f.out.appendBytes(p[header.HeaderSize:])
	return len(p), nil
}
