package transport

// BufferedInput is a Transport that may already have its input in a Buffer.
type BufferedInput interface {
	// TakeInput is like Read without a copy. The caller owns the result, which is not empty. If it is nil,
	// the caller must use Read.
	TakeInput() *Buffer
}

// Reader buffers the bytes that were read from a Transport and are not yet consumed.
type Reader struct {
	src        Transport
	buf        *Buffer
	readOffset int     // the offset of the unread bytes in buf
	pinnedBuf  *Buffer // buf or an earlier buffer; Fill neither overwrites nor releases it
}

// NewReader returns a Reader of src.
func NewReader(src Transport) Reader { return Reader{src: src} }

// Unread returns the buffered bytes. They stay valid, even after Consume, until the next Fill, Trim or
// Release.
func (r *Reader) Unread() []byte { return r.buf.Bytes()[r.readOffset:] }

// Consume marks n unread bytes as read.
func (r *Reader) Consume(n int) { r.readOffset += n }

// Preload appends p to the buffered bytes, as if p had just been read. It must not be called between
// Pin and Trim.
func (r *Reader) Preload(p []byte) { r.buf = r.buf.Append(p) }

// Pin keeps the current buffer valid until Trim, even if Fill is called again. That covers every slice
// that Unread has returned since the last Fill. Call Trim before the next Pin.
func (r *Reader) Pin() { r.pinnedBuf = r.buf }

// Fill reads once, into a buffer of at least size bytes. It takes the buffer of a BufferedInput instead,
// if it can.
func (r *Reader) Fill(size int) error {
	if !r.src.IsReadable() {
		r.releaseIfEmpty()
		return ErrWouldBlock
	}
	if input, ok := r.src.(BufferedInput); ok && len(r.Unread()) == 0 {
		if buffer := input.TakeInput(); buffer != nil {
			r.releaseBuffer()
			r.buf = buffer
			return nil
		}
	}
	r.compactOrGrow(size)
	_, err := r.buf.Receive(r.src, cap(r.buf.bytes)-len(r.buf.bytes))
	if err != nil {
		r.releaseIfEmpty()
	}
	return err
}

// compactOrGrow moves the unread bytes to the start of a buffer. That buffer can hold at least size
// bytes, and at least twice the number of unread bytes.
func (r *Reader) compactOrGrow(size int) {
	unread := r.Unread()
	size = max(size, 2*len(unread))
	switch {
	case r.buf == nil:
		r.buf = newBuffer(size)
	case r.buf == r.pinnedBuf || cap(r.buf.bytes) < size:
		next := newBuffer(size).Append(unread)
		r.releaseBuffer()
		r.buf = next
	case r.readOffset > 0:
		r.buf.bytes = append(r.buf.bytes[:0], unread...)
		r.readOffset = 0
	}
}

// Trim undoes Pin, and releases every buffer that has no unread bytes.
func (r *Reader) Trim() {
	if r.pinnedBuf != r.buf {
		r.pinnedBuf.Release()
	}
	r.pinnedBuf = nil
	r.releaseIfEmpty()
}

// Release releases all buffers, and discards any unread bytes.
func (r *Reader) Release() {
	r.releaseBuffer()
	r.Trim()
}

func (r *Reader) releaseIfEmpty() {
	if r.buf != nil && r.readOffset == len(r.buf.bytes) {
		r.releaseBuffer()
	}
}

func (r *Reader) releaseBuffer() {
	if r.buf != r.pinnedBuf {
		r.buf.Release()
	}
	r.buf, r.readOffset = nil, 0
}
