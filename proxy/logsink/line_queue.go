package logsink

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

const (
	// reservationBytes is the unit in which a lineQueue reserves from the queueBudget. Most lines therefore
	// write no memory that schedulers share.
	reservationBytes = 16 << 10
	// maxSpareBytes is the capacity above which a mostly unused buffer is freed. Otherwise each scheduler
	// could keep buffers of maxPendingBytes after the output has blocked.
	maxSpareBytes = 256 << 10
)

// queueBudget limits the total size of a Sink's queues to maxPendingBytes.
type queueBudget struct {
	_             cpu.CacheLinePad
	reservedBytes atomic.Int64
	isSuspended   atomic.Bool // disables the limit, so that the drop report itself is not dropped
}

func (b *queueBudget) reserve(size int) bool {
	if b.reservedBytes.Add(int64(size)) > maxPendingBytes && !b.isSuspended.Load() {
		b.release(size)
		return false
	}
	return true
}

func (b *queueBudget) release(size int) { b.reservedBytes.Add(-int64(size)) }

// lineQueue holds the unwritten lines of one scheduler.
type lineQueue struct {
	mu            sync.Mutex
	lines         []byte
	reservedBytes int // at least len(lines)
	isClosed      bool
	_             cpu.CacheLinePad
}

type pushResult uint8

const (
	pushedFirst   pushResult = iota // the queue was empty
	pushedLater                     // the queue already had lines
	pushDropped                     // the budget is exhausted
	pushDiscarded                   // the queue is closed
)

func (q *lineQueue) push(lines []byte, budget *queueBudget) pushResult {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.isClosed {
		return pushDiscarded
	}
	if missingBytes := len(q.lines) + len(lines) - q.reservedBytes; missingBytes > 0 {
		size := (missingBytes + reservationBytes - 1) / reservationBytes * reservationBytes
		if !budget.reserve(size) {
			return pushDropped
		}
		q.reservedBytes += size
	}
	if q.lines = append(q.lines, lines...); len(q.lines) == len(lines) {
		return pushedFirst
	}
	return pushedLater
}

// swap removes and returns the lines. spare is the previous result, whose memory the queue reuses.
func (q *lineQueue) swap(spare []byte, budget *queueBudget) (lines []byte) {
	if cap(spare) > max(maxSpareBytes, 8*len(spare)) {
		spare = nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	budget.release(q.reservedBytes)
	lines, q.lines, q.reservedBytes = q.lines, spare[:0], 0
	return lines
}

func (q *lineQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.isClosed = true
}
