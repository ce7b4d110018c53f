package http1

import (
	"io"
	"math"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// framing is the way in which the end of a body is determined. Its values are part of the handover
// format.
type framing uint8

const (
	framingDone framing = iota
	framingLength
	framingChunked
	framingUntilClose
)

func selectFraming(length int64, fallback framing) framing {
	if length == message.UnknownLength {
		return fallback
	}
	return framingLength
}

// bodyReader is the message.Source of a connection.
type bodyReader struct {
	transport      transport.Transport
	in             transport.Reader
	framing        framing
	remainingBytes int64 // the unread length of a body with framingLength
	decoder        chunkDecoder
}

func (r *bodyReader) init(t transport.Transport, headLimit int) {
	r.transport, r.in, r.decoder.scanner.limit = t, transport.NewReader(t), headLimit
}

func (r *bodyReader) beginBody(f framing, length int64) {
	r.framing, r.remainingBytes = f, math.MaxInt64
	r.decoder.state = stateChunkSize
	r.decoder.clearTrailers()
	if f == framingLength {
		r.remainingBytes = length
		r.ConsumeRaw(0)
	}
}

// Next implements message.Source.
func (r *bodyReader) Next() ([]byte, error) {
	for r.framing != framingDone {
		if chunk, err := r.readBuffered(); err != errIncomplete {
			return chunk, err
		}
		switch err := r.in.Fill(transport.LargeBufferSize); {
		case err == io.EOF && r.framing == framingUntilClose:
			r.framing = framingDone
		case err == io.EOF:
			return nil, io.ErrUnexpectedEOF
		case err != nil:
			return nil, err
		}
	}
	return nil, io.EOF
}

// readBuffered returns a chunk from the buffered input, or errIncomplete if more input is needed.
func (r *bodyReader) readBuffered() ([]byte, error) {
	unread := r.in.Unread()
	if len(unread) == 0 {
		return nil, errIncomplete
	}
	if r.framing == framingChunked {
		chunk, consumed, err := r.decoder.decode(unread)
		r.in.Consume(consumed)
		if err == io.EOF {
			r.framing = framingDone
		}
		return chunk, err
	}
	n := int(min(r.remainingBytes, int64(len(unread))))
	r.in.Consume(n)
	r.ConsumeRaw(n)
	return unread[:n], nil
}

// Trailers implements message.Source.
func (r *bodyReader) Trailers() message.Fields { return r.decoder.trailers }

// RawInput implements message.RawSource.
func (r *bodyReader) RawInput() (transport.Transport, int64) {
	if r.framing != framingLength || len(r.in.Unread()) > 0 {
		return nil, 0
	}
	return r.transport, r.remainingBytes
}

// ConsumeRaw implements message.RawSource.
func (r *bodyReader) ConsumeRaw(n int) {
	if r.remainingBytes -= int64(n); r.remainingBytes == 0 {
		r.framing = framingDone
	}
}

// bodyWriter is the message.Sink of a connection.
type bodyWriter struct {
	transport        transport.Transport
	out              transport.Writer
	framing          framing
	sentOffset       int64 // the bytes that earlier messages contributed to out.SentBytes
	isZeroPrefixSent bool  // ProbePeer has sent a leading zero of the next chunk size
	needsCloseWrite  bool  // Flush must end with CloseWrite
}

func (w *bodyWriter) init(t transport.Transport) {
	w.transport, w.out = t, transport.NewWriter(t)
}

// Write implements message.Sink.
func (w *bodyWriter) Write(p []byte) error {
	if w.framing != framingChunked || len(p) == 0 {
		return w.out.Write(p)
	}
	w.isZeroPrefixSent = false // the zero that ProbePeer sent becomes the first digit of this chunk size
	w.out.Commit(appendChunkSize(w.out.Begin(), len(p)))
	err := w.out.Write(p)
	w.out.Commit(append(w.out.Begin(), "\r\n"...))
	return err
}

// End implements message.Sink.
func (w *bodyWriter) End(trailers message.Fields) {
	if w.framing == framingChunked {
		b := w.out.Begin()
		if !w.isZeroPrefixSent {
			b = append(b, '0')
		}
		b, w.isZeroPrefixSent = append(b, "\r\n"...), false
		w.out.Commit(append(appendFields(b, trailers), "\r\n"...))
	}
	w.framing, w.needsCloseWrite = framingDone, w.framing == framingUntilClose
}

// Flush implements message.Sink.
func (w *bodyWriter) Flush() error {
	if err := w.out.Flush(); err != nil || !w.needsCloseWrite {
		return err
	}
	w.transport.ResetOnClose(false)
	err := w.transport.CloseWrite()
	w.needsCloseWrite = err == transport.ErrWouldBlock
	return err
}

// SentBytes implements message.Sink.
func (w *bodyWriter) SentBytes() int64 { return w.out.SentBytes() - w.sentOffset }

// RawOutput implements message.RawSink.
func (w *bodyWriter) RawOutput() transport.Transport {
	if w.framing != framingLength {
		return nil
	}
	return w.transport
}

// isFullySent reports whether the whole message has been sent.
func (w *bodyWriter) isFullySent() bool { return w.framing == framingDone && len(w.out.Unsent()) == 0 }
