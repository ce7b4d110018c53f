package socket

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const readinessBackend = Epoll

// eventQueue is an edge-triggered epoll set.
type eventQueue struct {
	fd          int
	interruptFD int // an eventfd in the set; it is never read, because each write is a new edge
}

type event = unix.EpollEvent

// newEventQueue must be called on the thread that polls the queue.
func newEventQueue() (*eventQueue, error) {
	fd, queueErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	interruptFD, interruptErr := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	q := &eventQueue{fd: fd, interruptFD: interruptFD}
	interruptEvent := event{Events: unix.EPOLLIN | unix.EPOLLET, Fd: -1}
	if err := errors.Join(queueErr, interruptErr, unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, interruptFD, &interruptEvent)); err != nil {
		CloseAll([]int{fd, interruptFD})
		return nil, os.NewSyscallError("epoll", err)
	}
	// By default, the kernel may prolong sleepThread by 50 µs.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(time.Microsecond), 0, 0, 0)
	return q, nil
}

// interrupt causes an event that belongs to no connection.
func (q *eventQueue) interrupt() {
	var increment [8]byte
	binary.NativeEndian.PutUint64(increment[:], 1)
	_, _ = unix.Write(q.interruptFD, increment[:]) // fails only after 2^64 calls
}

// setInterest changes the events that are reported for fd. If fd is already ready, an event follows
// immediately.
func (q *eventQueue) setInterest(fd int, token uint16, previous, next interest) unix.Errno {
	operation, e := unix.EPOLL_CTL_MOD, event{Events: unix.EPOLLET, Fd: int32(fd), Pad: int32(token)}
	if previous == 0 {
		operation = unix.EPOLL_CTL_ADD
	} else if next == 0 {
		operation = unix.EPOLL_CTL_DEL
	}
	if next&readInterest != 0 {
		e.Events |= unix.EPOLLIN | unix.EPOLLPRI | unix.EPOLLRDHUP
	}
	if next&writeInterest != 0 {
		e.Events |= unix.EPOLLOUT
	}
	return toErrno(unix.EpollCtl(q.fd, operation, fd, &e))
}

// poll waits for the first event, and returns the pending events in buffer, which must be on the heap.
func (q *eventQueue) poll(buffer []event, wait waitOptions) (events []event, hasTimedOut bool) {
	n, errno := callWaiting(wait.releasesProcessor, unix.SYS_EPOLL_PWAIT, uintptr(q.fd),
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), uintptr(wait.timeout.Milliseconds()), 0, 0)
	switch errno {
	case 0:
		return buffer[:n], n == 0
	case unix.EINTR: // the Go runtime has sent a preemption signal
		return nil, false
	default:
		panic(os.NewSyscallError("epoll_pwait", errno))
	}
}

// sleepThread sleeps without releasing the processor. A signal ends it early.
func sleepThread(duration time.Duration) {
	timeout := unix.NsecToTimespec(int64(duration))
	_, _, _ = syscall.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&timeout)), 0, 0)
}

func decodeEvent(e *event) (fd int, token uint16, flags readiness) {
	if e.Events&unix.EPOLLIN != 0 {
		flags |= readable
	}
	if e.Events&unix.EPOLLPRI != 0 {
		flags |= urgent
	}
	if e.Events&unix.EPOLLOUT != 0 {
		flags |= writable
	}
	if e.Events&unix.EPOLLRDHUP != 0 {
		flags |= halfClosed
	}
	if e.Events&(unix.EPOLLHUP|unix.EPOLLERR) != 0 {
		flags |= disconnected
	}
	return int(e.Fd), uint16(e.Pad), flags
}
