package socket

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file is a binding for the parts of io_uring(7) that ringPoller uses. The constants and structs
// are those of linux/io_uring.h.

const (
	opPollAdd     = 6
	opAsyncCancel = 14
	opSend        = 26
	opRecv        = 27

	setupCQSize       = 1 << 3
	setupSubmitAll    = 1 << 7
	setupSingleIssuer = 1 << 12
	setupDeferTaskrun = 1 << 13 // Linux 6.1

	enterGetEvents = 1 << 0
	enterExtArg    = 1 << 3

	registerBufferRing = 22

	sqeBufferSelect = 1 << 5
	sqeSkipSuccess  = 1 << 6
	pollMultishot   = 1 << 0 // in submission.length
	recvMultishot   = 1 << 1 // in submission.ioprio

	cqeHasBuffer      = 1 << 0
	cqeHasMore        = 1 << 1
	cqeSocketNonEmpty = 1 << 2
	cqeBufferShift    = 16

	submissionsOffset = 0x10000000
)

const (
	submissionCount = 256
	// completionCount also determines the size of the kernel's hash table for cancellations.
	completionCount = 8192
	// bufferCount is the number of provided buffers. Each is free again after the poll that filled it.
	bufferCount = 128
	// bufferStride is not a power of two, so that the buffers do not start in the same CPU cache sets.
	bufferStride = receiveBufferSize + 1088
)

// submission is struct io_uring_sqe.
type submission struct {
	opcode, flags uint8
	ioprio        uint16
	fd            int32
	_             uint64
	address       uint64
	length        uint32
	opFlags       uint32
	userData      uint64
	_             [2]uint16 // the buffer group is always 0
	totalLimit    uint32    // optlen, which limits a multishot receive since Linux 6.17
	_             [2]uint64
}

// completion is struct io_uring_cqe.
type completion struct {
	userData uint64
	result   int32 // a negated errno after a failure
	flags    uint32
}

// ringParams is struct io_uring_params. The fields of sq and cq are offsets in the ring's memory.
type ringParams struct {
	_, completionCount, flags uint32
	_                         [7]uint32
	sq                        struct {
		head, tail uint32
		_          [4]uint32
		array      uint32
		_          [3]uint32
	}
	cq struct {
		head, tail  uint32
		_           [3]uint32
		completions uint32
		_           [4]uint32
	}
}

// providedBuffer is struct io_uring_buf.
type providedBuffer struct {
	address uint64
	length  uint32
	id      uint16
	tail    uint16 // in the first entry, the tail of the buffer ring
}

// ring is an io_uring instance. Only the thread that created it may use it.
//
// The kernel runs its operations only during a call of enter (IORING_SETUP_DEFER_TASKRUN). The queues
// therefore need no memory barriers.
type ring struct {
	fd       int
	mappings [][]byte

	submissions    *[submissionCount]submission
	completions    *[completionCount]completion
	sqHead, sqTail *uint32
	cqHead, cqTail *uint32

	bufferRing *[bufferCount]providedBuffer
	buffers    []byte

	// The arguments of enter. They are fields because their addresses are passed as integers, and a
	// stack can move.
	timeout  struct{ seconds, nanoseconds int64 }
	waitArgs struct{ _, _, timeoutAddress uint64 } // struct io_uring_getevents_arg
}

func newRing() (*ring, error) {
	params := ringParams{completionCount: completionCount, flags: setupCQSize | setupSubmitAll | setupSingleIssuer | setupDeferTaskrun}
	fd, _, errno := syscall.RawSyscall(unix.SYS_IO_URING_SETUP, submissionCount, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("io_uring_setup", errno)
	}
	r := &ring{fd: int(fd)}
	r.waitArgs.timeoutAddress = getAddress(&r.timeout)
	err := r.mapQueues(&params)
	if err == nil {
		err = r.registerBuffers()
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func getAddress[T any](pointer *T) uint64 { return uint64(uintptr(unsafe.Pointer(pointer))) }

func (r *ring) mapQueues(params *ringParams) error {
	// The index array is the last part of the memory that both queues share.
	queues, queuesErr := r.mapMemory(r.fd, 0, int(params.sq.array)+submissionCount*4, unix.MAP_SHARED)
	entries, entriesErr := r.mapMemory(r.fd, submissionsOffset, int(unsafe.Sizeof(*r.submissions)), unix.MAP_SHARED)
	if err := errors.Join(queuesErr, entriesErr); err != nil {
		return err
	}
	getField := func(offset uint32) unsafe.Pointer { return unsafe.Pointer(&queues[offset]) }
	r.submissions = (*[submissionCount]submission)(unsafe.Pointer(&entries[0]))
	r.completions = (*[completionCount]completion)(getField(params.cq.completions))
	r.sqHead, r.sqTail = (*uint32)(getField(params.sq.head)), (*uint32)(getField(params.sq.tail))
	r.cqHead, r.cqTail = (*uint32)(getField(params.cq.head)), (*uint32)(getField(params.cq.tail))
	indexes := (*[submissionCount]uint32)(getField(params.sq.array))
	for i := range indexes {
		indexes[i] = uint32(i)
	}
	return nil
}

func (r *ring) registerBuffers() error {
	const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	entries, entriesErr := r.mapMemory(-1, 0, int(unsafe.Sizeof(*r.bufferRing)), flags)
	buffers, buffersErr := r.mapMemory(-1, 0, bufferCount*bufferStride, flags)
	if err := errors.Join(entriesErr, buffersErr); err != nil {
		return err
	}
	r.bufferRing, r.buffers = (*[bufferCount]providedBuffer)(unsafe.Pointer(&entries[0])), buffers
	for id := range uint16(bufferCount) {
		r.provideBuffer(id)
	}
	registration := struct { // struct io_uring_buf_reg
		address uint64
		count   uint32
		_       [7]uint32
	}{address: getAddress(r.bufferRing), count: bufferCount}
	_, _, errno := syscall.RawSyscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), registerBufferRing, uintptr(unsafe.Pointer(&registration)), 1, 0, 0)
	if errno != 0 {
		return os.NewSyscallError("io_uring_register", errno)
	}
	return nil
}

func (r *ring) mapMemory(fd int, offset int64, size, flags int) ([]byte, error) {
	memory, err := unix.Mmap(fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err == nil {
		r.mappings = append(r.mappings, memory)
	}
	return memory, os.NewSyscallError("mmap", err)
}

// close may be called only if no operation is running.
func (r *ring) close() {
	for _, memory := range r.mappings {
		_ = unix.Munmap(memory) // fails only for an invalid argument
	}
	closeFD(r.fd)
}

func (r *ring) getBuffer(id uint16) []byte {
	return r.buffers[int(id)*bufferStride:][:receiveBufferSize]
}

// provideBuffer lets the kernel fill a buffer.
func (r *ring) provideBuffer(id uint16) {
	tail := &r.bufferRing[0].tail
	entry := &r.bufferRing[*tail%bufferCount]
	entry.address, entry.length, entry.id = getAddress(&r.getBuffer(id)[0]), receiveBufferSize, id
	*tail++
}

// getPendingCount returns the number of entries that the kernel has not read.
func (r *ring) getPendingCount() uint32 { return *r.sqTail - *r.sqHead }

// push adds an entry for the next enter. getPendingCount must be below submissionCount.
func (r *ring) push(entry submission) {
	r.submissions[*r.sqTail%submissionCount] = entry
	*r.sqTail++
}

// pop returns the next completion, if there is one.
func (r *ring) pop() (entry completion, ok bool) {
	if ok = *r.cqHead != *r.cqTail; ok {
		entry = r.completions[*r.cqHead%completionCount]
		*r.cqHead++
	}
	return entry, ok
}

// enter submits the pending entries, and waits until there are wait.minEventCount completions.
func (r *ring) enter(wait waitOptions) unix.Errno {
	r.timeout.seconds, r.timeout.nanoseconds = int64(wait.timeout/time.Second), int64(wait.timeout%time.Second)
	_, errno := callWaiting(wait.releasesProcessor, unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(r.getPendingCount()),
		uintptr(wait.minEventCount), enterGetEvents|enterExtArg, uintptr(unsafe.Pointer(&r.waitArgs)), unsafe.Sizeof(r.waitArgs))
	return errno
}
