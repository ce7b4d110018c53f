package upstream

import (
	"iter"
	"math/bits"
	"slices"
	"time"
)

// maxIdleStackCount is the number of bits in idleStacks.nonEmptyMask. With more schedulers than that,
// some share a stack.
const maxIdleStackCount = 64

// idleStacks holds the idle connections of one upstream, in one stack for each scheduler. A request
// prefers its own scheduler's stack, because moving a connection to another scheduler costs system calls.
// Pool.mu guards it.
//
// The stacks need no size limit, because the number of connections never exceeds the peak number of
// requests. A request dials only when every stack is empty, or to replace an idle connection that it has
// closed.
type idleStacks struct {
	nonEmptyMask uint64       // bit i is set if stack i has a connection
	first        []idleConn   // stack 0, oldest first
	others       []*idleStack // stacks 1 and above, each allocated on first use
}

type idleStack struct {
	conns []idleConn // oldest first
	_     [40]byte   // padding to the size of a cache line
}

// get returns the stack with the given index, which push must have allocated.
func (s *idleStacks) get(index int) *[]idleConn {
	if index == 0 {
		return &s.first
	}
	return &s.others[index-1].conns
}

func (s *idleStacks) push(schedulerIndex int, idle idleConn) {
	index := schedulerIndex & (maxIdleStackCount - 1)
	if index > len(s.others) {
		s.others = append(s.others, make([]*idleStack, index-len(s.others))...)
	}
	if index > 0 && s.others[index-1] == nil {
		s.others[index-1] = new(idleStack)
	}
	stack := s.get(index)
	*stack = append(*stack, idle)
	s.nonEmptyMask |= 1 << uint(index)
}

// pop removes the top of the stack of w's scheduler. If that stack is empty, pop uses the next stack that
// is not. It returns the zero value if every stack is empty.
func (s *idleStacks) pop(w Waker) idleConn {
	switch s.nonEmptyMask {
	case 0:
		return idleConn{}
	case 1:
		return s.popFrom(0)
	}
	ownIndex := w.SchedulerIndex()
	offset := bits.TrailingZeros64(bits.RotateLeft64(s.nonEmptyMask, -ownIndex))
	return s.popFrom((ownIndex + offset) & (maxIdleStackCount - 1))
}

// popRecent removes the top of any stack, if it became idle at or after minIdleSince. Otherwise it
// returns the zero value.
func (s *idleStacks) popRecent(minIdleSince time.Time) idleConn {
	for index, stack := range s.nonEmpty() {
		if !(*stack)[len(*stack)-1].idleSince.Before(minIdleSince) {
			return s.popFrom(index)
		}
	}
	return idleConn{}
}

func (s *idleStacks) popFrom(index int) (top idleConn) {
	stack := s.get(index)
	last := len(*stack) - 1
	top, (*stack)[last].conn = (*stack)[last], nil
	if *stack = (*stack)[:last]; last == 0 {
		s.nonEmptyMask &^= 1 << uint(index)
	}
	return top
}

// remove reports whether a stack had c.
func (s *idleStacks) remove(c Conn) bool {
	for index, stack := range s.nonEmpty() {
		conns := *stack
		if i := slices.IndexFunc(conns, func(idle idleConn) bool { return idle.conn == c }); i >= 0 {
			// Upstreams close the oldest connections first, so shifting the elements below i is cheapest.
			copy(conns[1:], conns[:i])
			conns[0].conn = nil
			s.replace(index, conns[1:])
			return true
		}
	}
	return false
}

// closeIf closes and removes the connections for which shouldClose returns true.
func (s *idleStacks) closeIf(shouldClose func(idleConn) bool) {
	for index, stack := range s.nonEmpty() {
		s.replace(index, slices.DeleteFunc(*stack, func(idle idleConn) bool {
			if !shouldClose(idle) {
				return false
			}
			idle.conn.Close()
			return true
		}))
	}
}

// closeAll closes every connection, and frees the stacks.
func (s *idleStacks) closeAll() {
	s.closeIf(func(idleConn) bool { return true })
	*s = idleStacks{}
}

func (s *idleStacks) replace(index int, conns []idleConn) {
	if *s.get(index) = conns; len(conns) == 0 {
		s.nonEmptyMask &^= 1 << uint(index)
	}
}

func (s *idleStacks) isEmpty() bool { return s.nonEmptyMask == 0 }

func (s *idleStacks) countConns() (count int) {
	for _, stack := range s.nonEmpty() {
		count += len(*stack)
	}
	return count
}

// nonEmpty returns each stack that has a connection, with its index.
func (s *idleStacks) nonEmpty() iter.Seq2[int, *[]idleConn] {
	return func(yield func(int, *[]idleConn) bool) {
		for mask := s.nonEmptyMask; mask != 0; mask &= mask - 1 {
			if index := bits.TrailingZeros64(mask); !yield(index, s.get(index)) {
				return
			}
		}
	}
}
