package replay

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// maxTeeDuration is how long a body may add bytes to its pipe. Pipes are few, and save little for a
// body that arrives slowly.
const maxTeeDuration = time.Second

// teeCopy holds the bytes of a spliced body that follow those in the spool, and precede
// Body.pendingChunk. They stay in the kernel unless a replay needs them or the pipe is full.
type teeCopy struct {
	pipe          *socket.TeePipe // nil if the rest of the body is copied to the spool
	reservedBytes int64           // memory in the quota
	deadline      time.Time
}

// RawInput implements message.RawSource. While replay is enabled, it returns a transport only if the
// rest of the body can be kept, and the caller must then use BeginSplice and ConsumePipe.
func (b *Body) RawInput() (transport.Transport, int64) {
	raw, ok := b.src.(message.RawSource)
	if !ok || b.unreadBytes == 0 || b.isPendingUnread || b.replayOffset < b.spool.size {
		return nil, 0
	}
	if b.savePendingChunk(); !b.isReplayDisabled && (b.unreadBytes < 0 || b.countKeptBytes()+b.unreadBytes > b.limit) {
		return nil, 0
	}
	return raw.RawInput()
}

// ConsumeRaw implements message.RawSource. It disables replay, because the bytes have no copy.
func (b *Body) ConsumeRaw(n int) {
	b.discardSpool()
	b.advanceSource(n)
}

func (b *Body) advanceSource(n int) {
	b.src.(message.RawSource).ConsumeRaw(n)
	b.unreadBytes -= int64(n)
}

// BeginSplice reports whether the next bytes of RawInput may be spliced.
func (b *Body) BeginSplice() bool {
	switch {
	case b.isReplayDisabled:
		return true
	case b.tee != nil:
		if b.tee.pipe != nil && b.spool.waiter.Now().After(b.tee.deadline) {
			b.saveTeeCopy()
			b.releaseTeePipe()
		}
	case b.unreadBytes <= blockSize: // one read is cheaper, and its chunk is usually not copied
		return false
	default:
		b.tee = &teeCopy{pipe: socket.AcquireTeePipe(), deadline: b.spool.waiter.Now().Add(maxTeeDuration)}
	}
	return b.isReplayDisabled || b.tee.pipe != nil
}

// ConsumePipe is like ConsumeRaw for all bytes in src, but keeps a copy of them for a replay.
// BeginSplice must have returned true before src was filled. If there is no space for the copy in a
// pipe, ConsumePipe empties src, and Next returns the bytes instead.
func (b *Body) ConsumePipe(src *socket.Pipe) {
	n := src.Len()
	if b.advanceSource(n); b.isReplayDisabled {
		return
	}
	pipe := b.tee.pipe
	if earlierBytes := pipe.Len(); pipe.Append(src) < n {
		// tee(2) cannot continue at an offset, so it is repeated with an empty pipe.
		if !b.moveTeeBytes(earlierBytes) {
			b.discardSpool()
			return
		}
		if pipe.ClearAndGrow(); pipe.Append(src) < n {
			b.releaseTeePipe()
			b.pendingChunk = b.takeFromPipe(src, n)
			b.isPendingUnread = len(b.pendingChunk) > 0
			b.spoolUnreadChunk() // Next then returns the bytes one block at a time
			return
		}
	}
	if b.spool.quota.reserveMemory(int64(n)) {
		b.tee.reservedBytes += int64(n)
	} else {
		b.saveTeeCopy()
	}
}

// countKeptBytes returns the size of the spool and the teeCopy together.
func (b *Body) countKeptBytes() int64 { return b.spool.size + int64(b.countTeeBytes()) }

func (b *Body) countTeeBytes() int {
	if b.tee == nil || b.tee.pipe == nil {
		return 0
	}
	return b.tee.pipe.Len()
}

// saveTeeCopy moves the bytes in the pipe to the spool. It discards the spool if that fails.
func (b *Body) saveTeeCopy() {
	if n := b.countTeeBytes(); n > 0 && !b.moveTeeBytes(n) {
		b.discardSpool()
	}
}

// moveTeeBytes moves the oldest n bytes of the pipe to the spool, and reports whether they fit. n must
// include all bytes for which memory is reserved.
func (b *Body) moveTeeBytes(n int) bool {
	b.releaseTeeMemory()
	isStored := b.spool.appendFromPipe(b.tee.pipe, n)
	b.replayOffset = b.spool.size
	return isStored
}

// exportTeeCopy empties the pipe without access to the disk. It returns the bytes for which the spool
// has no memory.
func (b *Body) exportTeeCopy() []byte {
	n := b.countTeeBytes()
	if n == 0 {
		return nil
	}
	b.releaseTeeMemory()
	rest := b.takeFromPipe(b.tee.pipe, n)
	b.replayOffset = b.spool.size
	return rest
}

// takeFromPipe moves n bytes from pipe to the spool's memory, and returns those that do not fit.
func (b *Body) takeFromPipe(pipe pipeReader, n int) []byte {
	rest := make([]byte, b.spool.fillBlocks(pipe, n))
	pipe.Take(rest)
	return rest
}

func (b *Body) releaseTeeMemory() {
	b.spool.quota.releaseMemory(b.tee.reservedBytes)
	b.tee.reservedBytes = 0
}

// releaseTeePipe discards the bytes in the pipe. The body gets no other pipe.
func (b *Body) releaseTeePipe() {
	if b.tee != nil && b.tee.pipe != nil {
		b.releaseTeeMemory()
		b.tee.pipe.Release()
		b.tee.pipe = nil
	}
}
