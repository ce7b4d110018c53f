package socket

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// The kernel gives a pipe one slot for each page of its size. A slot holds one packet fragment, which
// is up to 32 KiB on loopback, and often smaller than a page on other interfaces. A TeePipe therefore
// starts with a fraction of pipeSize, and grows if that is not enough.
const (
	// teeUnitSize is the initial size of a TeePipe.
	teeUnitSize = pipeSize / 4
	// maxTeeUnits limits the total size of the TeePipes in one process to 16 MiB. If the user's limit
	// is reached earlier (see maxPipes), no more are opened. Their 4096 slots can keep at most 128 MiB of
	// pages in memory, however few bytes each fragment has.
	maxTeeUnits = 64
	// grownTeeUnits is the size of a TeePipe after ClearAndGrow, in units of teeUnitSize.
	grownTeeUnits = pipeSize / teeUnitSize
)

// TeePipe keeps a copy of the bytes that pass through a Pipe. It uses tee(2), which copies references
// to the kernel's pages instead of the bytes. If a peer on this host has sent the bytes with sendfile(2),
// the pages belong to its file, so that file must not change before the response arrives.
type TeePipe struct {
	pipe      Pipe
	unitCount int // its reservation in teePipes
}

// teePipePool limits the total size of the acquired and the idle TeePipes.
type teePipePool struct {
	mu            sync.Mutex
	idle          []*TeePipe // a stack, so that only as many pipes are open as have been needed at once
	reservedUnits int        // by the acquired pipes
}

var teePipes teePipePool

// AcquireTeePipe returns an empty TeePipe, or nil if none is available.
func AcquireTeePipe() *TeePipe {
	t := teePipes.acquire()
	if t == nil || t.pipe.isOpen || t.open() {
		return t
	}
	t.Release()
	return nil
}

func (pool *teePipePool) acquire() *TeePipe {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.reservedUnits == maxTeeUnits {
		return nil
	}
	if pool.reservedUnits++; len(pool.idle) == 0 {
		return &TeePipe{unitCount: 1}
	}
	return pool.popIdle()
}

func (pool *teePipePool) popIdle() (t *TeePipe) {
	last := len(pool.idle) - 1
	t, pool.idle = pool.idle[last], pool.idle[:last]
	return t
}

// reserveUnits reports whether it has reserved unitCount units. It closes idle pipes if necessary.
func (pool *teePipePool) reserveUnits(unitCount int) bool {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.reservedUnits+unitCount > maxTeeUnits {
		return false
	}
	for pool.reservedUnits += unitCount; pool.reservedUnits+len(pool.idle) > maxTeeUnits; {
		pool.popIdle().pipe.close()
	}
	return true
}

func (pool *teePipePool) release(t *TeePipe) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.reservedUnits -= t.unitCount; t.pipe.isOpen {
		t.unitCount, pool.idle = 1, append(pool.idle, t)
	}
}

// open does not use reserved descriptors, because a TeePipe is optional.
func (t *TeePipe) open() bool {
	p := &t.pipe
	if p.open() && (CheckFDReserve(p.fds[:]) != nil || !p.resize(teeUnitSize)) {
		p.close()
	}
	return p.isOpen
}

// Len returns the number of bytes in t.
func (t *TeePipe) Len() int { return t.pipe.byteCount }

// Append adds a copy of the bytes in src, and returns how many of them fit. A later call starts at the
// first byte of src again.
func (t *TeePipe) Append(src *Pipe) int {
	if !t.pipe.isOpen {
		return 0
	}
	n, _, errno := syscall.RawSyscall6(unix.SYS_TEE, uintptr(src.fds[0]), uintptr(t.pipe.fds[1]), uintptr(src.byteCount), unix.SPLICE_F_NONBLOCK, 0, 0)
	if errno != 0 {
		return 0
	}
	t.pipe.byteCount += int(n)
	return int(n)
}

// Take is like [Pipe.Take].
func (t *TeePipe) Take(contents []byte) { t.pipe.Take(contents) }

// ClearAndGrow discards the contents. If the limits allow it, t then has as many slots as a Pipe.
func (t *TeePipe) ClearAndGrow() {
	if t.pipe.discardContents(); t.pipe.isOpen && t.unitCount == 1 && teePipes.reserveUnits(grownTeeUnits-1) {
		t.unitCount = grownTeeUnits
		t.pipe.resize(pipeSize)
	}
}

// Release discards the contents, and returns t to its pool.
func (t *TeePipe) Release() {
	p := &t.pipe
	if p.discardContents(); p.isOpen && t.unitCount > 1 && !p.resize(teeUnitSize) {
		p.close()
	}
	teePipes.release(t)
}
