package proxy

import (
	"iter"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// connRegistry holds a server's client connections in one linked list for each scheduler, so that
// schedulers do not contend when connections open and close.
type connRegistry struct {
	lists   []connList
	onEmpty func() // called once, when no connection remains after stop

	stopOnce sync.Once
	// remainingCount is the number of connections in the stopped lists. It is not used before stop,
	// because every scheduler would write it.
	remainingCount atomic.Int64
}

type connList struct {
	mu        sync.Mutex
	head      *clientConn
	connCount int
	isStopped bool
	_         cpu.CacheLinePad
}

// connLinks is a connection's entry in a connList, whose mutex guards it.
type connLinks struct{ previous, next *clientConn }

func newConnRegistry(schedulerCount int, onEmpty func()) *connRegistry {
	return &connRegistry{lists: make([]connList, schedulerCount), onEmpty: onEmpty}
}

// add inserts c in the given scheduler's list, where c stays even if it moves to another scheduler. After
// stop, add may be called only while another connection remains, as in a rollback.
func (r *connRegistry) add(c *clientConn, schedulerIndex int) {
	list := &r.lists[schedulerIndex]
	list.mu.Lock()
	defer list.mu.Unlock()
	c.listIndex, c.links = uint16(schedulerIndex), connLinks{next: list.head}
	if list.head != nil {
		list.head.links.previous = c
	}
	list.head = c
	if list.connCount++; list.isStopped {
		r.remainingCount.Add(1)
	}
}

// remove reverses add.
func (r *connRegistry) remove(c *clientConn) {
	list := &r.lists[c.listIndex]
	list.mu.Lock()
	previous, next := c.links.previous, c.links.next
	if previous != nil {
		previous.links.next = next
	} else {
		list.head = next
	}
	if next != nil {
		next.links.previous = previous
	}
	c.links = connLinks{}
	list.connCount--
	isStopped := list.isStopped
	list.mu.Unlock()
	if isStopped {
		r.decrementRemaining()
	}
}

// stop makes the removal of the last connection call onEmpty. If there is none, stop calls onEmpty.
func (r *connRegistry) stop() {
	r.stopOnce.Do(func() {
		r.remainingCount.Store(1) // keeps the count positive until it covers every list
		for i := range r.lists {
			list := &r.lists[i]
			list.mu.Lock()
			list.isStopped = true
			r.remainingCount.Add(int64(list.connCount))
			list.mu.Unlock()
		}
		r.decrementRemaining()
	})
}

func (r *connRegistry) decrementRemaining() {
	if r.remainingCount.Add(-1) == 0 {
		r.onEmpty()
	}
}

// all returns the connections. It holds every list's mutex during the loop, because a rollback can
// replace a connection with one in another list, and the loop must see one of the two.
func (r *connRegistry) all() iter.Seq[*clientConn] {
	return func(yield func(*clientConn) bool) {
		for i := range r.lists {
			r.lists[i].mu.Lock()
		}
		defer func() {
			for i := range r.lists {
				r.lists[i].mu.Unlock()
			}
		}()
		for i := range r.lists {
			for c := r.lists[i].head; c != nil; c = c.links.next {
				if !yield(c) {
					return
				}
			}
		}
	}
}
