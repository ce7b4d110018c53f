package socket

import "fmt"

// Backend is a kernel interface for socket I/O.
type Backend string

// The back ends. Darwin has only Kqueue.
const (
	Auto    Backend = "auto" // IOUring if it is available
	IOUring Backend = "io_uring"
	Epoll   Backend = "epoll"
	Kqueue  Backend = "kqueue"
)

// Selection is the result of SelectBackend.
type Selection struct {
	Backend     Backend // never Auto
	FallbackErr error   // why Auto did not select IOUring; otherwise nil
}

// SelectBackend sets the back end of this process, and starts the first scheduler. Call it before the
// first task starts and the first socket opens, because either of those selects Auto.
func SelectBackend(requested Backend) (Selection, error) {
	return defaultBalancer.selectBackend(requested)
}

func (b *balancer) selectBackend(requested Backend) (Selection, error) {
	if requested != Auto && requested != IOUring && requested != readinessBackend {
		return Selection{}, fmt.Errorf("%s is not available on this operating system", requested)
	}
	b.selectOnce.Do(func() { b.usesRing = requested == IOUring || requested == Auto && readinessBackend == Epoll })
	first := b.schedulers[0]
	if err := first.start(); err != nil {
		return Selection{}, err
	}
	selection := Selection{readinessBackend, first.poller.ringErr}
	if first.poller.ring != nil {
		selection.Backend = IOUring
	}
	switch {
	case requested == Auto || requested == selection.Backend:
		return selection, nil
	case selection.FallbackErr != nil:
		return Selection{}, selection.FallbackErr
	default:
		return Selection{}, fmt.Errorf("cannot select %s, because this process already uses %s", requested, selection.Backend)
	}
}
