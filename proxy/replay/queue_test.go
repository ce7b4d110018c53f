package replay

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

const (
	mebibyte       = 1 << 20
	queueQuotaSize = 16 * mebibyte // half of it is headroom
)

// newQueueQuota returns a quota that must be completely free at the end of the test.
func newQueueQuota(t *testing.T) *Quota {
	t.Helper()
	quota := NewQuota(t.TempDir(), queueQuotaSize, func(err error) { t.Error(err) })
	t.Cleanup(func() { expect.Equal(t, "free bytes at the end", quota.freeBytes.Load(), queueQuotaSize) })
	return quota
}

func openQueue(t *testing.T, quota *Quota, length int64) *Queue {
	t.Helper()
	q, err := OpenQueue(quota, length, tasktest.DirectWaiter{})
	expect.NoError(t, err)
	t.Cleanup(q.Close)
	return q
}

// fillQueue appends blocks to q until that fails, and returns the number of bytes.
func fillQueue(q *Queue) (byteCount int64) {
	for block := make([]byte, blockSize); q.Append(block) == nil; {
		byteCount += blockSize
	}
	return byteCount
}

func countAllocatedBytes(t *testing.T, q *Queue) int64 {
	t.Helper()
	var stat unix.Stat_t
	expect.NoError(t, unix.Fstat(q.fd, &stat))
	return stat.Blocks * 512
}

func TestQueue_ReturnsBytesInOrderAcrossExports(t *testing.T) {
	quota, random := newQueueQuota(t), rand.New(rand.NewPCG(1, 2))
	content := make([]byte, 3*queueQuotaSize/2)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	q, err := OpenQueue(quota, message.UnknownLength, tasktest.DirectWaiter{})
	expect.NoError(t, err)
	defer func() { q.Close() }()

	for writeOffset, readOffset := 0, 0; readOffset < len(content); {
		switch size, choice := random.IntN(100_000), random.IntN(21); {
		case choice == 0:
			state, fd := q.Export()
			expect.NoError(t, state.Validate())
			q = ImportQueue(quota, state, fd, tasktest.DirectWaiter{})
		case choice <= 10:
			if chunk := content[writeOffset:min(writeOffset+size, len(content))]; q.Append(chunk) == nil {
				writeOffset += len(chunk)
			}
		default:
			chunk := make([]byte, min(size, writeOffset-readOffset))
			expect.NoError(t, q.Take(chunk))
			expect.EqualBytes(t, "chunk", chunk, content[readOffset:readOffset+len(chunk)])
			readOffset += len(chunk)
		}
		expect.Equal(t, "length", q.Len(), int64(writeOffset-readOffset))
		expect.AtLeast(t, "reserved bytes", q.reservedBytes, q.countFileBytes()+q.reusableBytes)
	}
}

func TestQueue_FreesSpaceAsItIsRead(t *testing.T) {
	quota := newQueueQuota(t)
	q := openQueue(t, quota, 5*mebibyte)
	expect.NoError(t, q.Append(make([]byte, 4*mebibyte)))
	q.CloseWrite()
	expect.Equal(t, "free bytes after CloseWrite", quota.freeBytes.Load(), queueQuotaSize-4*mebibyte)

	expect.NoError(t, q.Take(make([]byte, 3*mebibyte)))
	expect.Equal(t, "free bytes", quota.freeBytes.Load(), queueQuotaSize-mebibyte)
	expect.Less(t, "allocated bytes", countAllocatedBytes(t, q), 2*mebibyte)
	entries, err := os.ReadDir(quota.directory)
	expect.NoError(t, err)
	expect.Len(t, "files in the directory", entries, 0)
}

func TestOpenQueue_ReservesKnownLengthCompletelyOrNotAtAll(t *testing.T) {
	quota := newQueueQuota(t)
	_, err := OpenQueue(quota, 6*mebibyte+1, tasktest.DirectWaiter{})
	expect.ErrorIs(t, err, errQuotaExceeded)

	large := openQueue(t, quota, 6*mebibyte)
	small := openQueue(t, quota, mebibyte)
	fillQueue(openQueue(t, quota, message.UnknownLength))
	expect.NoError(t, large.Append(make([]byte, 6*mebibyte)))
	expect.NoError(t, small.Append(make([]byte, mebibyte)))
}

func TestQueue_EndlessBodiesLeaveSpaceForOthersAndForReplayCopies(t *testing.T) {
	quota := newQueueQuota(t)
	for _, expected := range []int64{4 * mebibyte, 2 * mebibyte, mebibyte} {
		expect.Equal(t, "size of an endless body", fillQueue(openQueue(t, quota, message.UnknownLength)), expected)
	}
	expect.Greater(t, "free bytes", quota.freeBytes.Load(), queueQuotaSize/2)
	expect.Equal(t, "free memory", quota.freeMemoryBytes.Load(), maxSharedMemory)
}

func TestQueue_AcceptsHalfOfWhatIsReadWhileItCannotGrow(t *testing.T) {
	for name, stopGrowth := range map[string]func(*testing.T, *Queue){
		"growth disabled": func(_ *testing.T, q *Queue) { q.SetGrowthEnabled(false) },
		"quota exhausted": func(t *testing.T, q *Queue) {
			q.quota.freeBytes.Add(-queueQuotaSize)
			t.Cleanup(func() { q.quota.freeBytes.Add(queueQuotaSize) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			q := openQueue(t, newQueueQuota(t), message.UnknownLength)
			fillQueue(q)
			stopGrowth(t, q)
			for range 4 {
				expect.NoError(t, q.Take(make([]byte, extentSize)))
				expect.Equal(t, "accepted bytes", fillQueue(q), extentSize/2)
			}
		})
	}
}

func TestOpenQueue_FailureReleasesReservation(t *testing.T) {
	quota := newQueueQuota(t)
	notDirectory := filepath.Join(quota.directory, "file")
	expect.NoError(t, os.WriteFile(notDirectory, nil, 0o600))
	for _, quota.directory = range []string{notDirectory, filepath.Join(quota.directory, "missing")} {
		_, err := OpenQueue(quota, mebibyte, tasktest.DirectWaiter{})
		expect.ErrorContains(t, err, quota.directory)
	}
}

func TestQueue_TakeReportsTruncatedFile(t *testing.T) {
	q := openQueue(t, newQueueQuota(t), 100)
	expect.NoError(t, q.Append(make([]byte, 100)))
	expect.NoError(t, unix.Ftruncate(q.fd, 50))
	expect.ErrorIs(t, q.Take(make([]byte, 100)), ErrQueueUnreadable)
}
