// Package replay spools a request body so that a retry can send it again.
//
// The body streams to the upstream without delay while a copy is written to a spool. The spool is in
// memory while it is small and the quota allows, and continues in an unlinked file. If a limit is
// exceeded or the disk is full, the spool is discarded and the body keeps streaming. A replay either
// returns every byte or is refused before it starts.
//
// A body that is spliced keeps its latest bytes in a pipe instead; see teeCopy.
//
// [Body.Preload] fills the spool before the first attempt. Those bytes are not discarded until an
// attempt has read them.
package replay

import (
	"errors"
	"io"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// ErrSpoolFull means that [Body.Preload] has reached a limit, or that the disk is full.
var ErrSpoolFull = errors.New("the request body does not fit in the spool")

// SendProgress reports how many bytes of a request have been sent to an upstream.
type SendProgress interface{ SentBytes() int64 }

// Body is a message.Source that can be rewound. It belongs to the exchange, and outlives each attempt.
type Body struct {
	src         message.Source
	unreadBytes int64 // bytes remaining in src, if its length is known
	limit       int64
	progress    SendProgress
	sampleBytes int64 // see ReserveSample

	// pendingChunk is the latest chunk from src, and is valid until the next read from src. It is
	// copied to the spool only just before that read, or before a replay. A body that has only one
	// chunk is therefore usually not copied.
	pendingChunk     []byte
	spool            spool
	tee              *teeCopy // nil unless the body has been spliced while replay was enabled
	replayOffset     int64    // bytes of the spool that this attempt has read
	isReplayDisabled bool     // the spool was discarded
	isPendingUnread  bool     // pendingChunk is from Preload or ConsumePipe, and Next has not returned it
}

// Begin initializes b to read from src. length may be message.UnknownLength. waiter belongs to the
// task that reads b.
func (b *Body) Begin(src message.Source, length int64, quota *Quota, waiter Waiter) {
	blocks := b.spool.blocks[:0]
	*b = Body{} // zeroing in place is cheaper than copying a literal
	b.src, b.unreadBytes, b.spool.quota, b.spool.waiter, b.spool.blocks = src, length, quota, waiter, blocks
}

// ReserveSample reserves n bytes of memory for a sample. A sample is the start of the body, which
// stays unread in the buffer of the client's connection until the first attempt. ReserveSample returns
// false if the total for all bodies would exceed maxSampleMemory. Rewind and Close release the
// reservation.
func (b *Body) ReserveSample(n int64) bool {
	if !reserveBytes(&b.spool.quota.freeSampleBytes, n) {
		return false
	}
	b.sampleBytes += n
	return true
}

// ReleaseSample releases any reservation that ReserveSample has made.
func (b *Body) ReleaseSample() {
	if b.sampleBytes != 0 {
		b.spool.quota.freeSampleBytes.Add(b.sampleBytes)
		b.sampleBytes = 0
	}
}

// Preload reads the next chunk of the body before the first attempt, and returns the chunk's size.
// Next returns that chunk later, even if a later Preload fails. limit is the maximum size of the
// spool. If isRepeatable is false, the spool does not use the part of the quota that is reserved for
// retries.
func (b *Body) Preload(limit int64, isRepeatable bool) (int, error) {
	b.limit, b.spool.isOptional = limit, !isRepeatable
	b.spool.isLarge = b.spool.isLarge || b.unreadBytes > blockSize
	defer func() { b.spool.isOptional = false }()
	if !b.spoolUnreadChunk() {
		return 0, ErrSpoolFull
	}
	// A chunk that cannot be spooled would stay in memory, outside the quota, while the request is queued.
	if quota := b.spool.quota; b.spool.isOptional && b.spool.isLarge && quota.getSpareBytes() < min(b.unreadBytes, blockSize) {
		quota.reportError(errQuotaExceeded)
		return 0, ErrSpoolFull
	}
	chunk, err := b.readChunk(transport.SmallBufferSize)
	b.isPendingUnread = len(b.pendingChunk) > 0
	return len(chunk), err
}

// spoolUnreadChunk moves pendingChunk to the spool, and reports whether all of it fit. The rest stays
// in pendingChunk.
func (b *Body) spoolUnreadChunk() bool {
	if sizeBefore := b.spool.size; sizeBefore+int64(len(b.pendingChunk)) > b.limit || !b.spool.appendBytes(b.pendingChunk) {
		b.pendingChunk = b.pendingChunk[b.spool.size-sizeBefore:]
		return false
	}
	b.pendingChunk, b.isPendingUnread = nil, false
	return true
}

// Rewind restarts the body for a new attempt. Before a retry, PrepareReplay must have returned true.
// The spool may grow to limit bytes. The limit is not enforced until progress reports that a byte has
// been sent.
func (b *Body) Rewind(progress SendProgress, limit int64) {
	b.progress, b.limit, b.replayOffset = progress, limit, 0
	b.ReleaseSample()
}

// IsReplayEnabled reports whether the spool has not been discarded. PrepareReplay can still fail.
func (b *Body) IsReplayEnabled() bool { return !b.isReplayDisabled }

// PrepareReplay adds the pending bytes to the spool, and reports whether everything read so far can be
// read again.
func (b *Body) PrepareReplay() bool {
	b.saveTeeCopy()
	b.savePendingChunk()
	return !b.isReplayDisabled
}

// DisableReplay declares that there will be no further attempt, so the spool can be discarded.
func (b *Body) DisableReplay() {
	if b.limit = 0; b.replayOffset == b.spool.size {
		b.discardSpool()
	}
}

// Next implements message.Source.
func (b *Body) Next() ([]byte, error) {
	if b.replayOffset < b.spool.size {
		chunk, err := b.spool.readAt(b.replayOffset)
		b.replayOffset += int64(len(chunk))
		return chunk, err
	}
	if b.isPendingUnread {
		b.isPendingUnread = false
		return b.pendingChunk, nil
	}
	if b.unreadBytes == 0 {
		return b.src.Next() // at the end of the body, this does not invalidate pendingChunk
	}
	b.savePendingChunk()
	return b.readChunk(blockSize) // the end of a body is copied to the spool only for a replay
}

// readChunk reads the next chunk from src, into the spool or as pendingChunk. The last tailBytes of
// the body are not read into the spool.
func (b *Body) readChunk(tailBytes int64) ([]byte, error) {
	chunk, err := b.readIntoSpool(tailBytes)
	if chunk == nil && err == nil {
		chunk, err = b.src.Next()
		b.pendingChunk = chunk
	}
	b.unreadBytes -= int64(len(chunk))
	return chunk, err
}

// readIntoSpool reads the next chunk from the transport directly into the spool. It returns nil, nil
// if a direct read is not possible, if the body will not be spooled, or if at most tailBytes remain.
func (b *Body) readIntoSpool(tailBytes int64) ([]byte, error) {
	raw, ok := b.src.(message.RawSource)
	if !ok || b.isReplayDisabled || b.unreadBytes <= tailBytes || b.spool.size+b.unreadBytes > b.limit || b.countTeeBytes() > 0 {
		return nil, nil
	}
	t, limit := raw.RawInput()
	if limit == 0 || !t.IsReadable() {
		return nil, nil
	}
	chunk, err := b.spool.readFrom(t, limit)
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	raw.ConsumeRaw(len(chunk))
	b.replayOffset = b.spool.size
	return chunk, err
}

// Trailers implements message.Source.
func (b *Body) Trailers() message.Fields { return b.src.Trailers() }

// Close releases the spool. It does not block, and needs no task.
func (b *Body) Close() {
	b.ReleaseSample()
	b.discardSpool()
	b.src, b.progress = nil, nil
}

// savePendingChunk appends pendingChunk to the spool. It discards the spool if the append fails or
// would exceed a limit.
//
// A preloaded chunk is not saved before Next has returned it. The chunk stays valid in the meantime,
// because src is not read.
func (b *Body) savePendingChunk() {
	if b.isPendingUnread {
		return
	}
	chunk := b.pendingChunk
	if b.pendingChunk = nil; len(chunk) == 0 || b.isReplayDisabled {
		return
	}
	if b.countKeptBytes()+int64(len(chunk)) > b.limit && b.progress.SentBytes() > 0 {
		b.discardSpool()
	} else if b.saveTeeCopy(); !b.isReplayDisabled && !b.spool.appendBytes(chunk) {
		b.discardSpool()
	}
	b.replayOffset = b.spool.size
}

func (b *Body) discardSpool() {
	b.releaseTeePipe()
	b.spool.release()
	b.replayOffset, b.isReplayDisabled = 0, true
}
