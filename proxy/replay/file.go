package replay

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/socket"
)

// Waiter is the part of a socket.Waiter that this package uses. It belongs to the calling task.
type Waiter interface {
	Now() time.Time
	RunBlocking(operation func())
}

// closeFile closes fd in the background, because closing an unlinked file frees its blocks, which may
// wait for the disk. It does not need a task.
func closeFile(fd int) { go socket.CloseAll([]int{fd}) }

// The functions below access the disk, so a task must call them through Waiter.RunBlocking.

// createFile returns the descriptor of a new unlinked file, which the caller must close. It does not
// use an os.File, because an os.File cannot pass the ownership of its descriptor to a handover.
func (q *Quota) createFile() (fd int, err error) {
	path := filepath.Join(cmp.Or(q.directory, os.TempDir()), "replay"+rand.Text())
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		fd, err = unix.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	}
	if err != nil {
		return -1, &os.PathError{Op: "open", Path: path, Err: err}
	}
	if err := os.Remove(path); err != nil {
		socket.CloseAll([]int{fd})
		return -1, err
	}
	return fd, nil
}

// createQueueFile is createFile for a Queue.
func (q *Quota) createQueueFile() (fd int, err error) {
	if fd, err = q.createFile(); err != nil {
		return -1, err
	}
	// A Queue is optional, so it must not use the descriptors that are reserved for upstream
	// connections and the admin API.
	if err := socket.CheckFDReserve([]int{fd}); err != nil {
		socket.CloseAll([]int{fd})
		return -1, err
	}
	return fd, nil
}

// checkDiskSpace returns an error if writing n bytes would leave too little free space on the file
// system for request bodies and the journal.
func (q *Quota) checkDiskSpace(n int64) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(q.directory, &stat); err != nil {
		return &os.PathError{Op: "statfs", Path: q.directory, Err: err}
	}
	unitSize := uint64(stat.Bsize)
	totalBytes, freeBytes := int64(stat.Blocks*unitSize), int64(stat.Bavail*unitSize)
	requiredBytes := n + min(q.headroomBytes, computeHeadroom(totalBytes))
	if totalBytes > 0 && freeBytes < requiredBytes { // some file systems, such as ramfs, report no size
		return fmt.Errorf("the disk of %s has %d free bytes, and %d are required", q.directory, freeBytes, requiredBytes)
	}
	return nil
}

// writeFile writes all of p at offset, to a file from createFile.
func (q *Quota) writeFile(fd int, p []byte, offset int64) error {
	if err := transferAll(unix.Pwrite, fd, p, offset); err != nil {
		return fmt.Errorf("cannot write to a spool file in %s: %w", q.directory, err)
	}
	return nil
}

// transferAll calls transfer, which is unix.Pread or unix.Pwrite, until it has processed all of p.
func transferAll(transfer func(fd int, p []byte, offset int64) (int, error), fd int, p []byte, offset int64) error {
	for len(p) > 0 {
		switch n, err := transfer(fd, p, offset); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		default:
			p, offset = p[n:], offset+int64(n)
		}
	}
	return nil
}
