// Package readahead lets the gateway read a response faster than its client does, so that the upstream
// can be released early.
//
// A [Sink] stores bytes in a [replay.Queue] until the client accepts them. The client receives the
// same bytes and trailers, in the same order, as it would without a Sink. If the queue has no space,
// the Sink blocks its writer as a slow client would, and loses nothing. The memory of a Sink does not
// depend on the size of the response.
package readahead

import (
	"bytes"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

const (
	// Small chunks are collected in memory until they reach minFileWriteSize, to save system calls.
	minFileWriteSize = 32 << 10
	// deliveryBudget is the number of bytes that Deliver writes before it yields to other tasks. It is
	// small because the destination may compress them.
	deliveryBudget = 256 << 10
)

// Waiter is the part of a socket.Waiter that a Sink uses.
type Waiter interface {
	replay.Waiter
	Yield()
}

// Sink is a message.Sink that accepts bytes while its destination is blocked. A successful Flush means
// only that Write may be called again, and some bytes may still be stored. Use Deliver to learn when
// all bytes have been sent.
type Sink struct {
	dst    message.Sink
	waiter Waiter

	queue        *replay.Queue
	tail         *transport.Buffer // the bytes that follow those in queue
	isEndPending bool              // End was called, and dst.End was not
	trailers     message.Fields

	isBlocked    bool  // dst accepts no Write until a Flush succeeds
	spoolErr     error // why tail could not be moved to queue
	lastProgress time.Time
}

// NewSink returns a Sink that writes to dst, and takes ownership of queue. dst may be blocked.
// lastProgress is when dst last accepted a byte. The caller must call Close or Export.
func NewSink(dst message.Sink, queue *replay.Queue, waiter Waiter, lastProgress time.Time) *Sink {
	return &Sink{dst: dst, waiter: waiter, queue: queue, isBlocked: true, lastProgress: lastProgress}
}

// SetGrowthEnabled calls [replay.Queue.SetGrowthEnabled].
func (s *Sink) SetGrowthEnabled(isEnabled bool) { s.queue.SetGrowthEnabled(isEnabled) }

// Reserve calls [replay.Queue.Reserve] for length bytes plus the stored bytes that are still in
// memory.
func (s *Sink) Reserve(length int64) error {
	return s.queue.Reserve(int64(len(s.tail.Bytes())) + length)
}

// Len returns the number of stored bytes, which have not been written to the destination.
func (s *Sink) Len() int64 { return s.queue.Len() + int64(len(s.tail.Bytes())) }

// SpoolErr returns the reason why s cannot store more bytes now, or nil.
func (s *Sink) SpoolErr() error { return s.spoolErr }

// BlockedSince returns when the destination last accepted a byte, and whether it is blocked.
func (s *Sink) BlockedSince() (lastProgress time.Time, isBlocked bool) {
	return s.lastProgress, s.isBlocked
}

// Write implements message.Sink. It may also be called after transport.ErrWouldBlock.
func (s *Sink) Write(p []byte) error {
	if s.isBlocked || s.Len() > 0 {
		if s.storeBytes(p); s.spoolErr != nil {
			return s.Flush() // the task is woken only after the destination has returned ErrWouldBlock
		}
		return nil
	}
	s.lastProgress = s.waiter.Now()
	if err := s.recordResult(s.dst.Write(p)); err != transport.ErrWouldBlock {
		return err
	}
	return nil
}

// storeBytes appends p to the queue if that is possible and efficient, and otherwise to the tail.
func (s *Sink) storeBytes(p []byte) {
	if len(s.tail.Bytes())+len(p) >= minFileWriteSize && s.spillTail() {
		if s.spoolErr = s.queue.Append(p); s.spoolErr == nil {
			return
		}
	}
	s.tail = s.tail.Append(p)
}

// spillTail moves the tail to the queue, and reports whether it succeeded.
func (s *Sink) spillTail() bool {
	if p := s.tail.Bytes(); len(p) > 0 {
		if s.spoolErr = s.queue.Append(p); s.spoolErr != nil {
			return false
		}
	}
	s.releaseTail()
	return true
}

func (s *Sink) releaseTail() {
	s.tail.Release()
	s.tail, s.spoolErr = nil, nil
}

// End implements message.Sink. It copies trailers, which belong to the upstream's connection.
func (s *Sink) End(trailers message.Fields) {
	s.isEndPending = true
	for _, f := range trailers {
		f.Name, f.Value = bytes.Clone(f.Name), bytes.Clone(f.Value)
		s.trailers = append(s.trailers, f)
	}
	s.queue.CloseWrite()
}

// Flush implements message.Sink.
func (s *Sink) Flush() error {
	if err := s.Deliver(); err != transport.ErrWouldBlock {
		return err
	}
	if s.spoolErr != nil || len(s.tail.Bytes()) >= minFileWriteSize {
		s.spillTail()
	}
	if s.spoolErr != nil {
		return transport.ErrWouldBlock
	}
	return nil
}

// SentBytes implements message.Sink.
func (s *Sink) SentBytes() int64 { return s.dst.SentBytes() }

// Deliver sends the stored bytes, and then the end of the body if End was called. It returns
// transport.ErrWouldBlock if some bytes remain. The task is woken when it should call Deliver again.
func (s *Sink) Deliver() error {
	wasBlocked, sentBytes := s.isBlocked, s.dst.SentBytes()
	err := s.deliverChunks()
	if !wasBlocked || s.dst.SentBytes() != sentBytes {
		s.lastProgress = s.waiter.Now()
	}
	return err
}

func (s *Sink) deliverChunks() error {
	for budget := deliveryBudget; s.Len() > 0; budget -= transport.LargeBufferSize {
		if s.isBlocked {
			if err := s.recordResult(s.dst.Flush()); err != nil {
				return err
			}
		}
		if budget <= 0 {
			s.waiter.Yield()
			return transport.ErrWouldBlock
		}
		if err := s.recordResult(s.writeOldestChunk()); err != nil && err != transport.ErrWouldBlock {
			return err
		}
	}
	if s.isEndPending {
		s.isEndPending = false
		s.dst.End(s.trailers)
	}
	return s.recordResult(s.dst.Flush())
}

// writeOldestChunk moves the oldest stored bytes to the destination, which must not be blocked.
func (s *Sink) writeOldestChunk() error {
	size := int(min(s.queue.Len(), transport.LargeBufferSize))
	if size == 0 {
		defer s.releaseTail()
		return s.dst.Write(s.tail.Bytes())
	}
	buffer := (*transport.Buffer)(nil).Grow(size)
	defer buffer.Release()
	chunk := buffer.Extend(size)
	if err := s.queue.Take(chunk); err != nil {
		return err
	}
	return s.dst.Write(chunk)
}

// recordResult records and returns the result of a write or a flush of the destination.
func (s *Sink) recordResult(err error) error {
	s.isBlocked = err == transport.ErrWouldBlock
	return err
}

// Close discards the stored bytes and releases their space.
func (s *Sink) Close() {
	s.releaseTail()
	s.queue.Close()
}
