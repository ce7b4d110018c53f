package replay

import (
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxSharedMemory limits the total memory of all spools, not counting the first block of each.
	maxSharedMemory = 64 << 20
	// maxSampleMemory limits the total of all reservations by Body.ReserveSample.
	maxSampleMemory = 96 << 20
	// errorReportInterval throttles Quota.onError, because a full disk makes every spool fail.
	errorReportInterval = 10 * time.Second
	// minHeadroom raises the headroom of a small quota, so that a large request body can still be
	// stored for a retry. See computeHeadroom.
	minHeadroom = 16 << 20
)

var errQuotaExceeded = errors.New("limits.replay_space is exhausted")

// Quota limits the memory and disk space that the spools and queues of a process use.
type Quota struct {
	directory       string
	sizeBytes       int64
	headroomBytes   int64        // the bytes that optional buffering leaves free; see reserveSpare
	freeBytes       atomic.Int64 // in memory and on disk together
	freeMemoryBytes atomic.Int64 // the part of freeBytes that may be in memory
	freeSampleBytes atomic.Int64 // not part of freeBytes; see Body.ReserveSample
	onError         func(error)
	errorThrottle   rate.Sometimes
}

// NewQuota returns a quota of size bytes whose files are created in directory. onError is called when
// a spool cannot be written, at most once per errorReportInterval.
func NewQuota(directory string, size int64, onError func(error)) *Quota {
	q := &Quota{directory: directory, sizeBytes: size, headroomBytes: computeHeadroom(size), onError: onError, errorThrottle: rate.Sometimes{Interval: errorReportInterval}}
	q.freeBytes.Store(size)
	q.freeMemoryBytes.Store(maxSharedMemory)
	q.freeSampleBytes.Store(maxSampleMemory)
	return q
}

// GetUsedBytes returns the part of the quota that is reserved now.
func (q *Quota) GetUsedBytes() int64 { return q.sizeBytes - q.freeBytes.Load() }

// computeHeadroom returns the headroom for a quota or a disk of the given size. The headroom is the
// space that optional buffering must leave free.
func computeHeadroom(size int64) int64 { return max(size/4, min(size/2, minHeadroom)) }

// getSpareBytes returns the most that reserveSpare can reserve now. The result may be negative.
func (q *Quota) getSpareBytes() int64 { return q.freeBytes.Load() - q.headroomBytes }

// reserveSpare reserves n bytes for optional buffering, which stores data that could be streamed
// instead. It leaves headroomBytes free, because a request cannot be retried if there is no space to
// store its body.
func (q *Quota) reserveSpare(n int64) bool {
	for {
		freeBytes := q.freeBytes.Load()
		if freeBytes-n < q.headroomBytes {
			return false
		}
		if q.freeBytes.CompareAndSwap(freeBytes, freeBytes-n) {
			return true
		}
	}
}

func (q *Quota) reserveMemory(n int64) bool {
	if !reserveBytes(&q.freeMemoryBytes, n) {
		return false
	}
	if !reserveBytes(&q.freeBytes, n) {
		q.freeMemoryBytes.Add(n)
		return false
	}
	return true
}

func (q *Quota) releaseMemory(n int64) {
	q.freeMemoryBytes.Add(n)
	q.freeBytes.Add(n)
}

// forceReserve reserves space without checking the limits, so the free space may become negative.
// release undoes the reservation.
func (q *Quota) forceReserve(blockCount int, fileBytes int64) {
	memoryBytes := int64(blockCount) * blockSize
	q.freeMemoryBytes.Add(-memoryBytes)
	q.freeBytes.Add(-memoryBytes - fileBytes)
}

func (q *Quota) release(blockCount int, fileBytes int64) {
	if memoryBytes := int64(blockCount) * blockSize; memoryBytes+fileBytes > 0 {
		q.freeMemoryBytes.Add(memoryBytes)
		q.freeBytes.Add(memoryBytes + fileBytes)
	}
}

func reserveBytes(freeBytes *atomic.Int64, n int64) bool {
	if freeBytes.Add(-n) < 0 {
		freeBytes.Add(n)
		return false
	}
	return true
}

func (q *Quota) reportError(err error) {
	q.errorThrottle.Do(func() { q.onError(err) })
}
