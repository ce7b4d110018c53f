package readahead

import (
	"bytes"
	"errors"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// State is the state of a Sink, from which another process continues. It is part of the handover
// format. gob encodes the field names, so they must not change.
type State struct {
	Queue        replay.QueueState
	Tail         []byte // the bytes that follow those in the queue
	IsEndPending bool
	Trailers     []message.FieldState
	IsWritable   bool             // the destination accepts a Write
	LastProgress monotime.Instant // when the client last accepted a byte
}

// Validate returns an error for a State that Export cannot have produced.
func (s *State) Validate() error {
	return errors.Join(s.Queue.Validate(), message.ValidateFields(s.Trailers))
}

// Export returns the state and the descriptor of the queue's file. The caller then owns the
// descriptor, and must not use s again.
func (s *Sink) Export() (state State, fd int) {
	state = State{
		Tail: bytes.Clone(s.tail.Bytes()), IsEndPending: s.isEndPending, Trailers: s.trailers.Export(),
		IsWritable: !s.isBlocked, LastProgress: monotime.FromTime(s.lastProgress),
	}
	s.releaseTail()
	state.Queue, fd = s.queue.Export()
	return state, fd
}

// Import returns a Sink that continues from state. It takes ownership of fd.
func Import(state *State, fd int, dst message.Sink, quota *replay.Quota, waiter Waiter) *Sink {
	s := NewSink(dst, replay.ImportQueue(quota, state.Queue, fd, waiter), waiter, state.LastProgress.ToTime())
	if s.isBlocked = !state.IsWritable; len(state.Tail) > 0 {
		s.tail = s.tail.Append(state.Tail)
	}
	if state.IsEndPending {
		s.End(message.ImportFields(state.Trailers))
	}
	return s
}
