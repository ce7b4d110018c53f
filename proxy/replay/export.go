package replay

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// BodyState is the state of a Body, from which another process continues. It is part of the handover
// format. gob encodes the field names, so they must not change.
type BodyState struct {
	UnreadBytes      int64 // bytes remaining in the source; negative if its length is unknown
	Limit            int64 // the maximum size of the spool
	SampleBytes      int64 // see Body.ReserveSample
	PendingChunk     []byte
	IsPendingUnread  bool
	ReplayOffset     int64
	IsReplayDisabled bool
	Spool            SpoolState
}

// SpoolState is the content of a spool. The bytes that are in memory are exported in Memory. They are
// not written to the file, so a full disk cannot make an export fail.
type SpoolState struct {
	Memory             []byte        // the first bytes
	ReservedBlockCount int           // the blocks of Memory that count against the quota
	File               fdtable.Index // holds the bytes after Memory, if there are any
	FileBytes          int64
	Tail               []byte // the bytes after those in File
	IsLarge            bool
}

// Validate returns an error for a BodyState that Export cannot have produced.
func (s *BodyState) Validate() error {
	spool, memoryBytes, tailBytes := &s.Spool, int64(len(s.Spool.Memory)), int64(len(s.Spool.Tail))
	switch {
	case spool.FileBytes < 0, (spool.File != 0) != (spool.FileBytes > 0), (spool.File != 0 || tailBytes > 0) && memoryBytes%blockSize != 0,
		spool.ReservedBlockCount < 0, spool.ReservedBlockCount > maxBlockCount:
		return fmt.Errorf("invalid request spool state: %d bytes in Memory, ReservedBlockCount=%d, File=%d, FileBytes=%d",
			memoryBytes, spool.ReservedBlockCount, spool.File, spool.FileBytes)
	case s.ReplayOffset < 0, s.ReplayOffset > memoryBytes+spool.FileBytes+tailBytes, s.SampleBytes < 0:
		return fmt.Errorf("invalid request body state: ReplayOffset=%d in a spool of %d bytes, SampleBytes=%d",
			s.ReplayOffset, memoryBytes+spool.FileBytes+tailBytes, s.SampleBytes)
	default:
		return nil
	}
}

// Export closes b and returns its state. It adds the spool's file to fds. Call it before the source
// releases its buffers.
func (b *Body) Export(fds *fdtable.Table) BodyState {
	if b.src == nil { // b is already closed
		return BodyState{IsReplayDisabled: true}
	}
	defer b.Close()
	teeBytes := b.exportTeeCopy()
	s := BodyState{
		UnreadBytes: b.unreadBytes, Limit: b.limit, SampleBytes: b.sampleBytes, IsPendingUnread: b.isPendingUnread,
		ReplayOffset: b.replayOffset, IsReplayDisabled: b.isReplayDisabled, Spool: b.spool.export(fds),
	}
	if b.isPendingUnread || !b.isReplayDisabled { // otherwise the chunk is never used, and may be invalid
		s.PendingChunk = slices.Concat(teeBytes, b.pendingChunk)
	}
	return s
}

// Import is like Begin, but continues from s. progress is the argument of the last Rewind, or nil if
// no attempt is running.
//
// Import reserves space for the spooled bytes even if that exceeds quota, because they cannot be read
// from the client again.
func (b *Body) Import(s *BodyState, src message.Source, progress SendProgress, quota *Quota, waiter Waiter, fds *fdtable.Table) error {
	b.Begin(src, s.UnreadBytes, quota, waiter)
	if err := s.Validate(); err != nil {
		return err
	}
	if err := b.spool.restore(&s.Spool, fds); err != nil {
		return err
	}
	b.limit, b.progress, b.sampleBytes = s.Limit, cmp.Or[SendProgress](progress, noProgress{}), s.SampleBytes
	b.pendingChunk, b.isPendingUnread = s.PendingChunk, s.IsPendingUnread
	b.replayOffset, b.isReplayDisabled = s.ReplayOffset, s.IsReplayDisabled
	quota.freeSampleBytes.Add(-s.SampleBytes)
	return nil
}

// noProgress is the SendProgress of an imported Body that has no running attempt.
type noProgress struct{}

func (noProgress) SentBytes() int64 { return 0 }

// export returns the content of s, and passes the ownership of its file to fds. Afterwards, only
// release may be called.
func (s *spool) export(fds *fdtable.Table) SpoolState {
	memoryBytes := min(s.size, s.getMemoryBytes())
	state := SpoolState{Memory: make([]byte, 0, memoryBytes), ReservedBlockCount: s.reservedBlockCount, IsLarge: s.isLarge}
	state.FileBytes, state.Tail = s.getTailOffset()-memoryBytes, slices.Clone(s.tail.Bytes())
	for _, block := range s.blocks {
		state.Memory = append(state.Memory, block.Bytes()...)
	}
	if memoryBytes+blockSize == s.getMemoryBytes() && s.reservedBlockCount > 0 { // the last block is empty, and is not restored
		state.ReservedBlockCount--
	}
	if state.FileBytes > 0 {
		state.File, s.hasFile = fds.Add(s.fd), false
	}
	return state
}

// restore fills an empty spool from state.
func (s *spool) restore(state *SpoolState, fds *fdtable.Table) (err error) {
	if state.File != 0 {
		if s.fd, err = fds.Take(state.File); err != nil {
			return fmt.Errorf("cannot import the request spool: %w", err)
		}
		s.hasFile = true
	}
	for block := range slices.Chunk(state.Memory, blockSize) {
		s.blocks = append(s.blocks, (*transport.Buffer)(nil).Append(block))
	}
	if len(state.Tail) > 0 {
		s.tail = s.tail.Grow(batchSize).Append(state.Tail)
		s.quota.freeMemoryBytes.Add(-batchSize)
	}
	s.reservedBlockCount, s.reservedFileBytes = state.ReservedBlockCount, state.FileBytes+int64(len(state.Tail))
	s.size, s.isLarge = int64(len(state.Memory))+s.reservedFileBytes, state.IsLarge
	s.quota.forceReserve(s.reservedBlockCount, s.reservedFileBytes)
	return nil
}
