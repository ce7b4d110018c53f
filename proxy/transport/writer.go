package transport

// Destination is the sending half of a Transport.
type Destination interface {
	Write(first, second []byte) (int, error)
	Flush() error
}

// Writer coalesces small writes into one system call, and buffers the bytes that the destination does
// not accept.
type Writer struct {
	dst        Destination
	buf        *Buffer
	sendOffset int // the offset of the unsent bytes in buf
	sentBytes  int64
}

// NewWriter returns a Writer to dst.
func NewWriter(dst Destination) Writer { return Writer{dst: dst} }

// SentBytes returns the number of bytes that the destination has accepted.
func (w *Writer) SentBytes() int64 { return w.sentBytes }

// Unsent returns the buffered bytes that Flush has yet to send.
func (w *Writer) Unsent() []byte { return w.buf.Bytes()[w.sendOffset:] }

// Restore gives a new Writer the results of another Writer's Unsent and SentBytes.
func (w *Writer) Restore(unsent []byte, sentBytes int64) {
	if w.sentBytes = sentBytes; len(unsent) > 0 {
		w.Queue(unsent)
	}
}

// Begin returns a slice to append to and then pass to Commit.
func (w *Writer) Begin() []byte {
	if w.buf == nil {
		w.buf = newBuffer(SmallBufferSize)
	}
	return w.buf.bytes
}

// Commit queues what was appended since Begin.
func (w *Writer) Commit(b []byte) { w.buf.bytes = b }

// Queue buffers p, regardless of its size, for the next Flush.
func (w *Writer) Queue(p []byte) {
	w.Grow(len(p))
	w.buf = w.buf.Append(p)
}

// Grow ensures capacity to queue n more bytes.
func (w *Writer) Grow(n int) {
	if contents := w.buf.Bytes(); n > cap(contents)-len(contents) {
		larger := newBuffer(len(w.Unsent()) + n).Append(w.Unsent())
		w.Release()
		w.buf = larger
	}
}

// Write accepts all of p. If p and the unsent bytes exceed SmallBufferSize, it sends them immediately
// without copying p. ErrWouldBlock then means that some bytes remain buffered for Flush.
func (w *Writer) Write(p []byte) error {
	if len(w.Unsent())+len(p) <= SmallBufferSize {
		w.buf = w.buf.Append(p)
		return nil
	}
	return w.send(p)
}

// Flush sends the unsent bytes, or as many as it can before ErrWouldBlock.
func (w *Writer) Flush() error {
	if w.buf != nil {
		if err := w.send(nil); err != nil {
			return err
		}
	}
	return w.dst.Flush()
}

func (w *Writer) send(extra []byte) error {
	for unsent := w.Unsent(); len(unsent)+len(extra) > 0; unsent = w.Unsent() {
		n, err := w.dst.Write(unsent, extra)
		if err != nil {
			w.Queue(extra)
			return err
		}
		w.sentBytes += int64(n)
		sentFromBuffer := min(n, len(unsent))
		w.sendOffset += sentFromBuffer
		extra = extra[n-sentFromBuffer:]
	}
	w.Release()
	return nil
}

// Release discards the unsent bytes and releases the buffer.
func (w *Writer) Release() {
	w.buf.Release()
	w.buf, w.sendOffset = nil, 0
}
