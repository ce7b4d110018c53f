package compress

import (
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/flate"
)

// gzipLevel favors speed. On HTML, level 5 produces one eighth less output and takes 50% more time.
const gzipLevel = 2

// gzipHeader specifies deflate, with no modification time, file name or operating system (RFC 1952
// §2.3).
var gzipHeader = []byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff}

var deflaterPool = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, gzipLevel) // fails only for an invalid level
	return w
}}

// gzipEncoder writes the gzip header and trailer itself, so that it can return its deflater to the
// pool at every flush. A flushed deflate stream ends on a byte boundary, so another deflater can
// continue it. Only the match history is lost.
type gzipEncoder struct {
	out             *outputBuffer
	deflater        *flate.Writer // nil between a flush and the next write
	isHeaderWritten bool
	crc, size       uint32
}

func (g *gzipEncoder) acquireDeflater() {
	if !g.isHeaderWritten {
		g.out.appendBytes(gzipHeader)
		g.isHeaderWritten = true
	}
	if g.deflater == nil {
		g.deflater = deflaterPool.Get().(*flate.Writer)
		g.deflater.Reset(g.out)
	}
}

func (g *gzipEncoder) write(p []byte) {
	g.acquireDeflater()
	g.crc, g.size = crc32.Update(g.crc, crc32.IEEETable, p), g.size+uint32(len(p))
	_, _ = g.deflater.Write(p)
}

func (g *gzipEncoder) flush() {
	_ = g.deflater.Flush()
	g.release()
}

func (g *gzipEncoder) close() {
	g.acquireDeflater()
	_ = g.deflater.Close()
	g.release()
	var trailer [8]byte
	binary.LittleEndian.PutUint32(trailer[:], g.crc)
	binary.LittleEndian.PutUint32(trailer[4:], g.size)
	g.out.appendBytes(trailer[:])
}

func (g *gzipEncoder) release() {
	if g.deflater != nil {
		deflaterPool.Put(g.deflater)
		g.deflater = nil
	}
}
