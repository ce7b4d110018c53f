package tlsconn

import (
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// sendBuffer holds the encrypted records that have not been written to the transport.
type sendBuffer struct {
	buf       *transport.Buffer
	sentBytes int
}

func (b *sendBuffer) getUnsent() []byte { return b.buf.Bytes()[b.sentBytes:] }

func (b *sendBuffer) isEmpty() bool { return len(b.getUnsent()) == 0 }

func (b *sendBuffer) grow(n int) { b.buf = b.buf.Grow(n) }

func (b *sendBuffer) appendRecords(records []byte) { b.buf = b.buf.Append(records) }

// extend appends n bytes and returns them for the caller to fill.
func (b *sendBuffer) extend(n int) []byte {
	b.grow(n)
	return b.buf.Extend(n)
}

// sendOnce writes the unsent records to t with at most one system call.
func (b *sendBuffer) sendOnce(t transport.Transport) error {
	if !b.isEmpty() {
		n, err := t.Write(b.getUnsent(), nil)
		if err != nil {
			return err
		}
		b.sentBytes += n
	}
	if b.isEmpty() {
		b.release()
	}
	return nil
}

func (b *sendBuffer) release() {
	b.buf.Release()
	*b = sendBuffer{}
}
