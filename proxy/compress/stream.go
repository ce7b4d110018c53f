package compress

import (
	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// Stream is a message.Sink that compresses its input and writes it to another sink. It can be reused
// for consecutive responses, and must not be copied.
type Stream struct {
	dst     message.Sink
	encoder encoder // points to gzip or zstd; nil while inactive
	gzip    gzipEncoder
	zstd    zstdEncoder

	out          outputBuffer
	isDirty      bool  // the encoder may hold bytes that are not in out
	isBlocked    bool  // dst accepts no Write until a Flush succeeds
	writtenBytes int64 // compressed bytes written to dst

	// These buffers are reused across responses.
	etagBuffer        []byte // the response's ETag
	conditionBuffer   []byte // the request's conditional headers, as sent to the upstream
	markedIfNoneMatch []byte // If-None-Match as the client sent it, if it has a tag from markETag
}

// encoder compresses into an outputBuffer. Its methods cannot fail.
type encoder interface {
	write(p []byte)
	// flush emits everything written so far. It is called when no more input is available or dst is
	// blocked.
	flush()
	close()
	release()
}

// outputBuffer collects the output of an encoder.
type outputBuffer struct{ buf *transport.Buffer }

func (o *outputBuffer) Write(p []byte) (int, error) {
	o.appendBytes(p)
	return len(p), nil
}

func (o *outputBuffer) appendBytes(p []byte) { o.buf = o.buf.Append(p) }

func (o *outputBuffer) clear() {
	o.buf.Release()
	o.buf = nil
}

func (s *Stream) startEncoder(encoding config.Encoding, dst message.Sink) {
	s.dst, s.isDirty, s.isBlocked, s.writtenBytes = dst, false, false, 0
	if encoding == config.Zstd {
		s.zstd.open(&s.out)
		s.encoder = &s.zstd
	} else {
		s.gzip = gzipEncoder{out: &s.out}
		s.encoder = &s.gzip
	}
}

// IsActive reports whether a response is being compressed.
func (s *Stream) IsActive() bool { return s.encoder != nil }

// WrittenBytes returns the number of compressed bytes written so far.
func (s *Stream) WrittenBytes() int64 { return s.writtenBytes }

// Write implements message.Sink.
func (s *Stream) Write(p []byte) error {
	s.encoder.write(p)
	s.isDirty = true
	err := s.writeOutput()
	if s.isBlocked {
		s.flushEncoder()
	}
	return err
}

// Flush implements message.Sink.
func (s *Stream) Flush() error {
	if s.isBlocked {
		if err := s.dst.Flush(); err != nil {
			return err
		}
	}
	s.flushEncoder()
	if err := s.writeOutput(); err != nil {
		return err
	}
	return s.dst.Flush()
}

// End implements message.Sink.
func (s *Stream) End(trailers message.Fields) {
	s.encoder.close()
	s.isDirty = false
	_ = s.writeOutput() // Flush reports any failure
	s.dst.End(removeDigests(trailers))
}

// SentBytes implements message.Sink.
func (s *Stream) SentBytes() int64 { return s.dst.SentBytes() }

// Release frees the encoder and the buffer. It may be called before or after End.
func (s *Stream) Release() {
	if s.IsActive() {
		s.encoder.release()
		s.out.clear()
		s.encoder, s.dst = nil, nil
	}
}

func (s *Stream) flushEncoder() {
	if s.isDirty {
		s.encoder.flush()
		s.isDirty = false
	}
}

func (s *Stream) writeOutput() (err error) {
	if p := s.out.buf.Bytes(); len(p) > 0 {
		s.writtenBytes += int64(len(p))
		err = s.dst.Write(p)
		s.out.clear()
	}
	s.isBlocked = err == transport.ErrWouldBlock
	return err
}
