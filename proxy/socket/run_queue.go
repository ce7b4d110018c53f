package socket

// runQueue is a FIFO queue of runnable tasks, linked through Waiter.next.
type runQueue struct{ first, last *Waiter }

func (q *runQueue) isEmpty() bool { return q.first == nil }

func (q *runQueue) push(w *Waiter) { q.pushAll(runQueue{w, w}) }

func (q *runQueue) pushAll(other runQueue) {
	switch {
	case other.isEmpty():
	case q.isEmpty():
		*q = other
	default:
		q.last.next, q.last = other.first, other.last
	}
}

func (q *runQueue) pop() *Waiter {
	w := q.first
	if q.first, w.next = w.next, nil; q.first == nil {
		q.last = nil
	}
	return w
}
