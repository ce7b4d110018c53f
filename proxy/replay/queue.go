package replay

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// extentSize is the unit in which a Queue frees space. A Queue for a body of unknown length also
// reserves space in this unit. It is a multiple of the block size of common file systems.
const extentSize = 256 << 10

// ErrQueueUnreadable means that the file of a Queue could not be read.
var ErrQueueUnreadable = errors.New("cannot read the spooled response body")

var errGrowthDisabled = errors.New("the spool may not grow")

// Queue is a first-in, first-out spool for a response body. Its bytes are in an unlinked file, whose
// space is freed as they are read. It uses only disk space, and leaves the headroom of its Quota free;
// see Quota.reserveSpare.
type Queue struct {
	quota         *Quota
	waiter        Waiter
	fd            int
	offsets       queueOffsets
	reservedBytes int64 // in quota; at least countFileBytes plus reusableBytes

	// reusableBytes is space that the queue has freed and may fill again, even if it cannot grow. It
	// lets writing continue slowly while the queue is being read. Otherwise the writer would be
	// blocked until most of the queue is read, and the upstream could time out.
	reusableBytes    int64
	isGrowthDisabled bool
	isWriteClosed    bool
}

// queueOffsets locates the content of a Queue in its file.
type queueOffsets struct {
	freed int64 // the file has no storage before this offset
	read  int64
	write int64
}

// OpenQueue returns an empty Queue with space reserved for length bytes; see Reserve. The caller must
// call Close or Export. Only the task of waiter may call Reserve, Append and Take.
func OpenQueue(quota *Quota, length int64, waiter Waiter) (*Queue, error) {
	q := &Queue{quota: quota, waiter: waiter}
	var err error
	waiter.RunBlocking(func() {
		if err = q.reserveLength(length); err == nil {
			q.fd, err = quota.createQueueFile()
		}
	})
	if err != nil {
		quota.release(0, q.reservedBytes)
		return nil, err
	}
	return q, nil
}

// Len returns the number of bytes that have been written and not read.
func (q *Queue) Len() int64 { return q.offsets.write - q.offsets.read }

func (q *Queue) countFileBytes() int64 { return q.offsets.write - q.offsets.freed }

// Reserve reserves space for length more bytes, or for one extent if length is message.UnknownLength.
//
// A known length is reserved completely or not at all. An upstream is released only when its whole
// body is stored. With partial reservations, many incomplete bodies could fill the space, and no
// upstream would be released.
func (q *Queue) Reserve(length int64) (err error) {
	q.waiter.RunBlocking(func() { err = q.reserveLength(length) })
	return err
}

func (q *Queue) reserveLength(length int64) error {
	if length == message.UnknownLength {
		return q.reserveExtents(1)
	}
	// One large body must leave space for other bodies.
	return q.growReservation(q.countFileBytes()+length, q.countAvailableBytes()/4*3)
}

// reserveExtents reserves space for n more bytes of a body of unknown length. Such a body may be
// endless, so it gets at most half of the available space.
func (q *Queue) reserveExtents(n int64) error {
	if q.countFileBytes()+n <= q.reservedBytes {
		return nil
	}
	return q.growReservation(q.countFileBytes()+max(n, extentSize), q.countAvailableBytes()/2)
}

// countAvailableBytes returns the reserved bytes plus the quota's spare bytes.
func (q *Queue) countAvailableBytes() int64 { return q.reservedBytes + q.quota.getSpareBytes() }

// growReservation raises reservedBytes to size, which must not exceed maxSize. It accesses the disk.
func (q *Queue) growReservation(size, maxSize int64) error {
	missingBytes := size - q.reservedBytes
	if missingBytes <= 0 {
		return nil
	}
	if size > maxSize {
		return errQuotaExceeded
	}
	if err := q.quota.checkDiskSpace(missingBytes); err != nil {
		return err
	}
	if !q.quota.reserveSpare(missingBytes) {
		return errQuotaExceeded
	}
	q.reservedBytes = size
	return nil
}

// SetGrowthEnabled selects whether the queue may grow. While growth is disabled, Append accepts at
// most one byte for every two that Take removes, so the queue eventually becomes empty.
func (q *Queue) SetGrowthEnabled(isEnabled bool) { q.isGrowthDisabled = !isEnabled }

// CloseWrite releases the reserved space that no written byte occupies.
func (q *Queue) CloseWrite() {
	q.isWriteClosed, q.reusableBytes = true, 0
	q.releaseBytes(q.reservedBytes - q.countFileBytes())
}

func (q *Queue) releaseBytes(n int64) {
	q.reservedBytes -= n
	q.quota.release(0, n)
}

// Append adds all of p, or returns an error and adds nothing. A later call may succeed.
func (q *Queue) Append(p []byte) (err error) {
	if q.isGrowthDisabled && int64(len(p)) > q.reusableBytes {
		return errGrowthDisabled
	}
	q.waiter.RunBlocking(func() {
		if err = q.prepareWrite(int64(len(p))); err == nil {
			err = q.quota.writeFile(q.fd, p, q.offsets.write)
		}
	})
	if err != nil {
		return err
	}
	q.offsets.write += int64(len(p))
	q.reusableBytes = max(q.reusableBytes-int64(len(p)), 0)
	return nil
}

// prepareWrite returns nil if n bytes may be written. It has then reserved space for them.
func (q *Queue) prepareWrite(n int64) error {
	if n <= q.reusableBytes {
		return nil
	}
	if err := q.reserveExtents(n); err != nil {
		return err
	}
	// A reservation does not allocate disk space, so other writers may have used that space.
	return q.quota.checkDiskSpace(n)
}

// Take removes the oldest len(p) bytes, and copies them to p. len(p) must not exceed Len.
func (q *Queue) Take(p []byte) (err error) {
	q.waiter.RunBlocking(func() {
		if err = transferAll(unix.Pread, q.fd, p, q.offsets.read); err == nil {
			q.offsets.read += int64(len(p))
			q.freeReadBytes()
		}
	})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrQueueUnreadable, err)
	}
	return nil
}

// freeReadBytes frees the space of the bytes that have been read, in both the file system and the
// quota. On a file system without sparse files, that is possible only when the queue is empty.
func (q *Queue) freeReadBytes() {
	offsets := &q.offsets
	switch n := (offsets.read - offsets.freed) / extentSize * extentSize; {
	case q.Len() == 0 && unix.Ftruncate(q.fd, 0) == nil:
		q.releaseBytes(q.countFileBytes())
		*offsets = queueOffsets{}
	case n > 0 && punchHole(q.fd, offsets.freed, n) == nil:
		offsets.freed += n
		if !q.isWriteClosed {
			retainedBytes := min(n/2, extentSize-q.reusableBytes)
			q.reusableBytes, n = q.reusableBytes+retainedBytes, n-retainedBytes
		}
		q.releaseBytes(n)
	}
}

// Close discards the content, and releases the file and the quota. It does not block, and needs no task.
func (q *Queue) Close() {
	closeFile(q.fd)
	q.releaseBytes(q.reservedBytes)
}
