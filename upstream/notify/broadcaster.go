// Package notify wakes any number of goroutines when shared state changes.
package notify

import "sync"

// Broadcaster is a condition variable that works with select. The zero value is ready
// to use. Call Next before reading the state, so that a change between the read and
// the wait is not missed.
type Broadcaster struct {
	mu   sync.Mutex
	next chan struct{} // nil if Next has not been called since the last Notify
}

// Next returns a channel that the next call of Notify closes.
func (b *Broadcaster) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

// Notify wakes all waiting goroutines. It never blocks.
func (b *Broadcaster) Notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}
