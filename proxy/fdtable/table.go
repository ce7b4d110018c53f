// Package fdtable holds the file descriptors that are sent with handover state. A descriptor has a
// different number in each process, so the state refers to it by its index in a [Table].
package fdtable

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Index identifies a descriptor in a Table. Indexes start at 1, so the zero value means no descriptor.
type Index int

// takenFD marks an entry that Take has returned.
const takenFD = -1

// Table owns a list of descriptors. The zero value is empty.
type Table struct{ fds []int }

// New takes ownership of fds, which get the indexes 1 to len(fds).
func New(fds []int) *Table { return &Table{fds: fds} }

// Add takes ownership of fd, and returns its index.
func (t *Table) Add(fd int) Index {
	t.fds = append(t.fds, fd)
	return Index(len(t.fds))
}

// Take passes ownership of a descriptor to the caller. Each index can be taken once.
func (t *Table) Take(index Index) (fd int, err error) {
	if index < 1 || int(index) > len(t.fds) || t.fds[index-1] == takenFD {
		return takenFD, fmt.Errorf("descriptor index %d is already taken, or is not between 1 and %d", index, len(t.fds))
	}
	fd, t.fds[index-1] = t.fds[index-1], takenFD
	return fd, nil
}

// List returns the descriptors in index order. The table still owns them. Call it before any Take.
func (t *Table) List() []int { return t.fds }

// Close closes the descriptors that have not been taken.
func (t *Table) Close() {
	for _, fd := range t.fds {
		if fd != takenFD {
			_ = unix.Close(fd) // the descriptor is released even after an error
		}
	}
	t.fds = nil
}
