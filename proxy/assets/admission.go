package assets

import (
	"sync/atomic"
	"time"
)

const (
	// maxMemoryBytes limits the memory for responses that are being recorded or have not been written
	// to disk yet. All pools share the limit. Each copy is first held in memory, so no copy can be
	// larger.
	maxMemoryBytes = 64 << 20
	// entryOverhead is added to the size of each body, so that memoryBudget also limits the number of
	// small bodies.
	entryOverhead = 4 << 10

	// maxRecordingsPerPath limits how many responses for one path are recorded at once. It is above
	// one because a recording does not complete if its client stalls or disconnects.
	maxRecordingsPerPath = 8
	// maxVariantCount limits the copies of one resource, because each request for the resource
	// searches all of them.
	maxVariantCount = 32
	// admissionBackoff is how long recording is suspended after a copy could not be written.
	admissionBackoff = 2 * time.Second
)

// memoryBudget counts the bytes that maxMemoryBytes limits.
type memoryBudget struct{ usedBytes atomic.Int64 }

// tryReserve reserves size bytes, and reports whether it succeeded. isAdditional means that the path
// already has a copy or a recording. Such a reservation must fit in half of the budget, so that
// requests with random query strings leave memory for new assets.
func (b *memoryBudget) tryReserve(size int64, isAdditional bool) bool {
	limit := int64(maxMemoryBytes)
	if isAdditional {
		limit /= 2
	}
	if b.usedBytes.Add(size) > limit {
		b.release(size)
		return false
	}
	return true
}

func (b *memoryBudget) release(size int64) { b.usedBytes.Add(-size) }

// admission is the state that decides whether a retainable response is recorded. Store.mu guards it.
type admission struct {
	recordingCounts counter   // by path key
	pausedUntil     time.Time // set after a disk error
	fullUntil       time.Time // set after a new copy did not fit in the store; see selectEntriesToEvict
}

func newAdmission() admission { return admission{recordingCounts: counter{}} }

// admitEntry reports whether to record e, and whether its path already has a copy or a recording.
func (a *admission) admitEntry(e *entry, x *index, now time.Time) (isAdmitted, isAdditional bool) {
	// A copy is implausible if its path already has several copies, and it has a query string or is
	// the first copy for its site. It would be evicted first, so recording it in a full store would
	// only waste CPU time.
	isImplausible := x.pathCounts[e.PathKey] > 1 && (e.HasQuery || x.siteCounts[e.SiteKey] == 0)
	if now.Before(a.pausedUntil) || isImplausible && now.Before(a.fullUntil) ||
		a.recordingCounts[e.PathKey] >= maxRecordingsPerPath || len(x.byResource[e.ResourceKey]) >= maxVariantCount {
		return false, false
	}
	isAdditional = x.pathCounts[e.PathKey]+a.recordingCounts[e.PathKey] > 0
	a.recordingCounts.add(e.PathKey, 1)
	return true, isAdditional
}
