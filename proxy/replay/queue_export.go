package replay

import "fmt"

// QueueState is the state of a Queue, from which another process continues. It is part of the handover
// format. gob encodes the field names, so they must not change.
type QueueState struct {
	FreedOffset int64 // the file has no storage before this offset
	ReadOffset  int64
	WriteOffset int64

	UnusedBytes     int64 // space that is reserved for later writes
	ReusableBytes   int64 // the part of UnusedBytes that may be filled while growth is disabled
	IsGrowthEnabled bool
}

// Validate returns an error for a QueueState that Export cannot have produced.
func (s QueueState) Validate() error {
	if min(s.FreedOffset, s.UnusedBytes, s.ReusableBytes) < 0 || s.ReadOffset < s.FreedOffset || s.WriteOffset < s.ReadOffset {
		return fmt.Errorf("invalid spool state: FreedOffset=%d, ReadOffset=%d, WriteOffset=%d, UnusedBytes=%d, ReusableBytes=%d",
			s.FreedOffset, s.ReadOffset, s.WriteOffset, s.UnusedBytes, s.ReusableBytes)
	}
	return nil
}

// Export releases the quota, and returns the state and the descriptor for ImportQueue. The caller then
// owns the descriptor, and must not use q again.
func (q *Queue) Export() (state QueueState, fd int) {
	state = QueueState{
		FreedOffset: q.offsets.freed, ReadOffset: q.offsets.read, WriteOffset: q.offsets.write,
		UnusedBytes: q.reservedBytes - q.countFileBytes(), ReusableBytes: q.reusableBytes, IsGrowthEnabled: !q.isGrowthDisabled,
	}
	q.releaseBytes(q.reservedBytes)
	return state, q.fd
}

// ImportQueue returns a Queue that continues from the result of Export. It takes ownership of fd. The
// queue keeps its reservation even if that exceeds quota, so that the rest of the response can still
// be stored and the upstream released.
func ImportQueue(quota *Quota, state QueueState, fd int, waiter Waiter) *Queue {
	q := &Queue{
		quota: quota, waiter: waiter, fd: fd, offsets: queueOffsets{state.FreedOffset, state.ReadOffset, state.WriteOffset},
		reusableBytes: state.ReusableBytes, isGrowthDisabled: !state.IsGrowthEnabled,
	}
	q.reservedBytes = q.countFileBytes() + state.UnusedBytes
	quota.forceReserve(0, q.reservedBytes)
	return q
}
