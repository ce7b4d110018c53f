package relay

import (
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// minSpliceBytes is the number of body bytes that must remain for splicing to be used. Splicing costs
// two extra system calls, so copying is cheaper for fewer bytes.
const minSpliceBytes = 16 << 10

// teeSource is a message.RawSource that may keep a copy of the bytes that are spliced from it.
type teeSource interface {
	// BeginSplice reports whether the next bytes may be spliced.
	BeginSplice() bool
	// ConsumePipe replaces ConsumeRaw. If it empties the pipe, Next returns those bytes.
	ConsumePipe(*socket.Pipe)
}

// splicer moves body bytes from one socket to another with splice(2). It holds
// a pipe only from open until that pipe is empty again.
type splicer struct {
	pipe      *socket.Pipe
	src, dst  *socket.Conn
	maxBytes  int64 // unframed body bytes that follow on src
	sentBytes int64
}

// open acquires a pipe if the next bytes of src can be spliced to dst, and
// reports whether it did.
func (s *splicer) open(src message.Source, dst message.Sink) bool {
	rawSrc, isRawSrc := src.(message.RawSource)
	rawDst, isRawDst := dst.(message.RawSink)
	if !isRawSrc || !isRawDst {
		return false
	}
	input, maxBytes := rawSrc.RawInput()
	if maxBytes < minSpliceBytes || !input.IsReadable() {
		return false
	}
	s.src, _ = input.(*socket.Conn)
	s.dst, _ = rawDst.RawOutput().(*socket.Conn)
	if s.src == nil || s.dst == nil {
		return false
	}
	if tee, isTee := src.(teeSource); isTee && !tee.BeginSplice() {
		return false
	}
	s.pipe, s.maxBytes = socket.AcquirePipe(), maxBytes
	return s.isOpen()
}

func (s *splicer) isOpen() bool { return s.pipe != nil }

// fill moves bytes from src into the pipe. It releases the pipe on an error.
func (s *splicer) fill() (int, error) {
	n, err := s.pipe.Fill(s.src, s.maxBytes)
	if err != nil {
		s.close()
	}
	return n, err
}

// consume tells src that fill has read the pipe's bytes.
func (s *splicer) consume(src message.Source) {
	if tee, isTee := src.(teeSource); isTee {
		tee.ConsumePipe(s.pipe)
	} else {
		src.(message.RawSource).ConsumeRaw(s.pipe.Len())
	}
}

// drain moves the pipe's bytes to dst, and releases the pipe once it is empty.
func (s *splicer) drain() error {
	for s.pipe.Len() > 0 {
		n, err := s.pipe.Drain(s.dst)
		if err != nil {
			return err
		}
		s.sentBytes += int64(n)
	}
	s.close()
	return nil
}

// getBufferedBytes returns the number of bytes that close would discard.
func (s *splicer) getBufferedBytes() int64 {
	if !s.isOpen() {
		return 0
	}
	return int64(s.pipe.Len())
}

func (s *splicer) close() {
	if s.isOpen() {
		s.pipe.Release()
		s.pipe = nil
	}
}
