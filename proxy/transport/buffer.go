package transport

import (
	"math/bits"
	"sync"
)

// Buffer sizes.
const (
	// SmallBufferSize is enough for a browser's request head.
	SmallBufferSize = 8 << 10
	// LargeBufferSize is used for bodies, to reduce the number of system calls.
	LargeBufferSize = 64 << 10
)

// minBufferSize is the smallest size class, and is used for the small bodies of HTTP/2 streams.
//
// These bodies do not use SmallBufferSize, because a buffer is aligned to its size. If every small body
// started at a multiple of 8 KiB, the bodies would all map to the same few CPU cache sets.
const minBufferSize = 2 << 10

// pools[i] holds buffers of minBufferSize<<i bytes.
var pools [8]sync.Pool

// Buffer is pooled memory. A nil *Buffer is empty.
type Buffer struct{ bytes []byte }

func getSizeClass(size int) int {
	return bits.Len(uint(max(size, 1)-1) / minBufferSize)
}

func newBuffer(size int) *Buffer {
	class := getSizeClass(size)
	if class < len(pools) {
		if b, ok := pools[class].Get().(*Buffer); ok {
			return b
		}
	}
	return &Buffer{make([]byte, 0, minBufferSize<<class)}
}

// Bytes returns the contents, which are valid until the next Append or Release.
func (b *Buffer) Bytes() []byte {
	if b == nil {
		return nil
	}
	return b.bytes
}

// Grow ensures capacity for n more bytes. The caller must use the returned buffer in place of b.
func (b *Buffer) Grow(n int) *Buffer {
	contents := b.Bytes()
	if b != nil && n <= cap(contents)-len(contents) {
		return b
	}
	larger := newBuffer(len(contents) + n)
	larger.bytes = append(larger.bytes, contents...)
	b.Release()
	return larger
}

// Append adds p. The caller must use the returned buffer in place of b.
func (b *Buffer) Append(p []byte) *Buffer {
	b = b.Grow(len(p))
	b.bytes = append(b.bytes, p...)
	return b
}

// Extend lengthens the buffer by n bytes and returns those bytes. Call Grow first to ensure the
// capacity. The new bytes contain data from the buffer's previous user, so the caller must overwrite
// all n bytes.
func (b *Buffer) Extend(n int) []byte {
	start := len(b.bytes)
	b.bytes = b.bytes[:start+n]
	return b.bytes[start:]
}

// Receive reads up to n bytes from t, appends them and returns them. The buffer must have capacity for
// n more bytes.
func (b *Buffer) Receive(t Transport, n int) ([]byte, error) {
	start := len(b.bytes)
	n, err := t.Read(b.bytes[start : start+n])
	if err != nil {
		return nil, err
	}
	return b.Extend(n), nil
}

// Release returns the buffer to its pool. The caller must not use any slice of it afterwards.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	if class := getSizeClass(cap(b.bytes)); class < len(pools) && cap(b.bytes) == minBufferSize<<class {
		b.bytes = b.bytes[:0]
		pools[class].Put(b)
	}
}
