package socket

import (
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// eventQueue is a kqueue.
type eventQueue struct{ fd int }

type event = unix.Kevent_t

// tokenAddresses gives every token an address, because the user data of an event must be a pointer.
var tokenAddresses [1 << 16]byte

const readinessBackend = Kqueue

func newEventQueue() (*eventQueue, error) {
	fd, err := unix.Kqueue()
	if err != nil {
		return nil, os.NewSyscallError("kqueue", err)
	}
	unix.CloseOnExec(fd)
	if _, err := unix.Kevent(fd, []event{{Filter: unix.EVFILT_USER, Flags: unix.EV_ADD | unix.EV_CLEAR}}, nil, nil); err != nil {
		closeFD(fd)
		return nil, os.NewSyscallError("kevent", err)
	}
	return &eventQueue{fd}, nil
}

// interrupt causes an event that belongs to no connection.
func (q *eventQueue) interrupt() {
	_, _ = unix.Kevent(q.fd, []event{{Filter: unix.EVFILT_USER, Fflags: unix.NOTE_TRIGGER}}, nil, nil) // cannot fail, because the filter exists
}

// sleepThread releases the processor, because darwin has no raw system call that keeps it.
func sleepThread(duration time.Duration) { time.Sleep(duration) }

// setInterest registers both filters for any interest, so only the first and the last call have an effect.
func (q *eventQueue) setInterest(fd int, token uint16, previous, next interest) unix.Errno {
	switch {
	case previous == 0:
		return toErrno(q.changeFilters(fd, unix.EV_ADD|unix.EV_CLEAR, &tokenAddresses[token]))
	case next == 0:
		return toErrno(q.changeFilters(fd, unix.EV_DELETE, nil))
	default:
		return 0
	}
}

func (q *eventQueue) changeFilters(fd int, flags uint16, token *byte) error {
	_, err := unix.Kevent(q.fd, []event{
		{Ident: uint64(fd), Filter: unix.EVFILT_READ, Flags: flags, Udata: token},
		{Ident: uint64(fd), Filter: unix.EVFILT_WRITE, Flags: flags, Udata: token},
	}, nil, nil)
	return os.NewSyscallError("kevent", err)
}

// poll waits for the first event, and returns the pending events in buffer. darwin has no raw system
// calls, so Go's runtime decides when the processor is released.
func (q *eventQueue) poll(buffer []event, wait waitOptions) (events []event, hasTimedOut bool) {
	n, err := unix.Kevent(q.fd, nil, buffer, new(unix.NsecToTimespec(int64(wait.timeout))))
	if err == unix.EINTR {
		return nil, false
	} else if err != nil {
		panic(os.NewSyscallError("kevent", err))
	}
	return buffer[:n], n == 0
}

func decodeEvent(e *event) (fd int, token uint16, flags readiness) {
	if e.Filter == unix.EVFILT_USER {
		return -1, 0, 0
	}
	return int(e.Ident), uint16(uintptr(unsafe.Pointer(e.Udata)) - uintptr(unsafe.Pointer(&tokenAddresses))), getReadiness(e)
}

func getReadiness(e *event) readiness {
	isEOF := e.Flags&unix.EV_EOF != 0
	switch {
	case isEOF && e.Fflags != 0: // Fflags is then the socket's error
		return readable | writable | halfClosed | disconnected
	case e.Filter == unix.EVFILT_WRITE:
		return writable
	case isEOF:
		return readable | halfClosed
	default: // the event does not indicate whether there is urgent data
		return readable | urgent
	}
}
