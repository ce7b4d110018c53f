package replay

import (
	"io"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

// handOverBody exports body, and imports it again with quota.
func handOverBody(t *testing.T, body *Body, quota *Quota) {
	t.Helper()
	src, progress, fds := body.src.(*chunkSource), body.progress, new(fdtable.Table)
	state := expect.GobRoundTrip(t, body.Export(fds))
	clear(src.buffer) // the exporter's connection releases its buffer
	expect.NoError(t, body.Import(&state, src, progress, quota, tasktest.DirectWaiter{}, fds))
}

func expectQuotaUnused(t *testing.T, quota *Quota) {
	t.Helper()
	expect.Equal(t, "used bytes", quota.GetUsedBytes(), 0)
	expect.Equal(t, "free sample bytes", quota.freeSampleBytes.Load(), maxSampleMemory)
}

func TestBodyImport_ContinuesAfterEveryStep(t *testing.T) {
	for seed := range uint64(24) {
		random := rand.New(rand.NewPCG(seed, 2))
		quota := NewQuota(t.TempDir(), 64<<20, func(err error) { t.Error(err) })
		// With little free memory, the spool uses its file early, or from the first byte.
		freeMemory := maxSharedMemory/2 + int64(seed%3)*blockSize
		if seed%4 == 3 {
			freeMemory = blockSize
		}
		quota.freeMemoryBytes.Store(freeMemory)
		body, content := newTestBody(random.IntN(6*blockSize), quota, seed)
		expect.True(t, "ReserveSample", body.ReserveSample(1000))
		handOver := func() {
			usedBytes := quota.GetUsedBytes()
			handOverBody(t, body, quota)
			expect.Equal(t, "used bytes after the import", quota.GetUsedBytes(), usedBytes)
		}
		for range random.IntN(8) {
			_, _ = body.Preload(1<<20, seed%5 == 0) // the attempts below verify the bytes
			handOver()
		}
		for _, byteCount := range []int{random.IntN(2), random.IntN(len(content) + 1), len(content) + 1, len(content) + 1} {
			var actual, chunk []byte
			var err error
			for body.Rewind(sentBytes(1), 1<<20); len(actual) < byteCount && err != io.EOF; handOver() {
				chunk, err = body.Next()
				actual = append(actual, chunk...)
			}
			expect.EqualBytes(t, "body", actual, content[:max(len(actual), min(byteCount, len(content)))])
			expect.True(t, "PrepareReplay", body.PrepareReplay())
			handOver()
		}
		body.Close()
		expectQuotaUnused(t, quota)
		expect.Equal(t, "free memory", quota.freeMemoryBytes.Load(), freeMemory)
	}
}

func TestBodyImport_SmallerQuotaLosesNoBytes(t *testing.T) {
	const size = 3 << 20
	oldQuota, newQuota := NewQuota(t.TempDir(), 4*size, nil), NewQuota(t.TempDir(), 1, func(error) {})
	body, content := newTestBody(size, oldQuota, 0)
	expect.NoError(t, preloadBody(body, size, true, size-4*blockSize))

	handOverBody(t, body, newQuota)
	expectQuotaUnused(t, oldQuota)
	expect.ErrorIs(t, preloadBody(body, size, true, size), ErrSpoolFull)
	expect.EqualBytes(t, "body", readAttempt(t, body, 1, size, size+1), content)
	body.Close()
	expectQuotaUnused(t, newQuota)
}

func TestBodyImport_KeepsReplayDisabled(t *testing.T) {
	quota := NewQuota(t.TempDir(), 1<<20, nil)
	body, content := newTestBody(200_000, quota, 1)
	start := readAttempt(t, body, 1, 0, 100_000)
	handOverBody(t, body, quota)
	expect.False(t, "PrepareReplay", body.PrepareReplay())
	expect.EqualBytes(t, "body", append(start, readAttempt(t, body, 1, 0, len(content))...), content)
}

// The sender imports its own state again if the receiver has refused a transfer.
func TestBodyImport_ClosingOneCopyLeavesOtherIntact(t *testing.T) {
	const size = 3 << 20
	quota, fds := NewQuota(t.TempDir(), 4*size, nil), new(fdtable.Table)
	body, content := newTestBody(size, quota, 0)
	expect.NoError(t, preloadBody(body, size, true, size))
	src := body.src
	state := body.Export(fds)
	expect.Len(t, "descriptors", fds.List(), 1)

	duplicate, err := unix.Dup(fds.List()[0])
	expect.NoError(t, err)
	var refused Body
	expect.NoError(t, refused.Import(&state, src, nil, quota, tasktest.DirectWaiter{}, fdtable.New([]int{duplicate})))
	refused.Close()

	expect.NoError(t, body.Import(&state, src, nil, quota, tasktest.DirectWaiter{}, fds))
	expect.EqualBytes(t, "body", readAttempt(t, body, 1, size, size+1), content)
	body.Close()
	expectQuotaUnused(t, quota)
}

func TestBodyImport_RejectsInvalidState(t *testing.T) {
	quota := NewQuota(t.TempDir(), 1<<20, nil)
	for expected, state := range map[string]BodyState{
		"ReplayOffset=1":        {ReplayOffset: 1},
		"SampleBytes=-1":        {SampleBytes: -1},
		"FileBytes=5":           {Spool: SpoolState{FileBytes: 5}},
		"1 bytes in Memory":     {Spool: SpoolState{Memory: []byte{0}, File: 1, FileBytes: 5}},
		"ReservedBlockCount=-1": {Spool: SpoolState{ReservedBlockCount: -1}},
		"descriptor index 1":    {Spool: SpoolState{File: 1, FileBytes: 5}},
	} {
		var body Body
		expect.ErrorContains(t, body.Import(&state, new(chunkSource), nil, quota, tasktest.DirectWaiter{}, new(fdtable.Table)), expected)
		body.Close()
		expectQuotaUnused(t, quota)
	}
}

func TestImportQueue_KeepsReservationInSmallerQuota(t *testing.T) {
	const size = 1 << 20
	oldQuota, newQuota := NewQuota(t.TempDir(), 8*size, nil), NewQuota(t.TempDir(), 1, nil)
	exporter, err := OpenQueue(oldQuota, size, tasktest.DirectWaiter{})
	expect.NoError(t, err)
	expect.NoError(t, exporter.Append(make([]byte, size/2)))

	state, fd := exporter.Export()
	importer := ImportQueue(newQuota, expect.GobRoundTrip(t, state), fd, tasktest.DirectWaiter{})
	expectQuotaUnused(t, oldQuota)
	expect.NoError(t, importer.Append(make([]byte, size/2)))
	expect.ErrorIs(t, importer.Append([]byte{0}), errQuotaExceeded)
	importer.Close()
	expectQuotaUnused(t, newQuota)
}

// countingWaiter counts the accesses to the disk.
type countingWaiter struct {
	tasktest.DirectWaiter
	callCount int
}

func (w *countingWaiter) RunBlocking(operation func()) {
	w.callCount++
	operation()
}

func TestBody_AccessesFileInBatches(t *testing.T) {
	const batchCount = 4
	const size = maxBlockCount*blockSize + batchCount*batchSize
	quota, waiter := NewQuota(t.TempDir(), 4*size, nil), new(countingWaiter)
	body, content := newTestBody(size, quota, 1)
	defer body.Close()
	body.spool.waiter = waiter
	for _, access := range []string{"writes", "reads"} {
		waiter.callCount = 0
		expect.EqualBytes(t, "body", readAttempt(t, body, 1, size, size+1), content)
		expect.True(t, "PrepareReplay", body.PrepareReplay())
		expect.True(t, "the number of "+access+" is between 1 and batchCount", waiter.callCount >= 1 && waiter.callCount <= batchCount)
	}
}

func TestBodyImport_KeepsUnwrittenBytes(t *testing.T) {
	const memoryBytes = maxBlockCount * blockSize
	const size = memoryBytes + 3*batchSize
	quota := NewQuota(t.TempDir(), 4*size, nil)
	body, content := newTestBody(size, quota, 1)
	tailCount := 0
	for byteCount := memoryBytes; byteCount < size; byteCount += batchSize / 2 {
		readAttempt(t, body, 1, size, byteCount)
		expect.True(t, "PrepareReplay", body.PrepareReplay())
		tailCount += min(len(body.spool.tail.Bytes()), 1)
		handOverBody(t, body, quota)
	}
	expect.True(t, "a handover had unwritten bytes", tailCount > 0)
	expect.EqualBytes(t, "body", readAttempt(t, body, 1, size, size+1), content)
	body.Close()
	expectQuotaUnused(t, quota)
	expect.Equal(t, "free memory", quota.freeMemoryBytes.Load(), maxSharedMemory)
}
