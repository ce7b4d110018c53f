package proxy

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestConnRegistry_ListsRemainingConns(t *testing.T) {
	registry, conns := newConnRegistry(3, nil), make([]*clientConn, 10)
	for i := range conns {
		conns[i] = new(clientConn)
		registry.add(conns[i], i%2*2)
	}
	for _, i := range []int{0, 4, 9, 7} { // a tail, a middle element and two heads
		registry.remove(conns[i])
	}
	var indexes []int
	for c := range registry.all() {
		indexes = append(indexes, slices.Index(conns, c))
	}
	slices.Sort(indexes)
	expect.DeepEqual(t, "remaining connections", indexes, []int{1, 2, 3, 5, 6, 8})
}

func TestConnRegistry_ReportsEmptyOnceAfterStop(t *testing.T) {
	const schedulerCount = 4
	var callCount atomic.Int32
	registry := newConnRegistry(schedulerCount, func() { callCount.Add(1) })
	c := new(clientConn)
	registry.add(c, 0)
	registry.remove(c)
	expect.Equal(t, "calls before stop", callCount.Load(), 0)

	registry.add(c, 0)
	var group sync.WaitGroup
	group.Go(registry.stop)
	group.Go(func() {
		for i := range 1000 { // each iteration is a rollback
			replacement := new(clientConn)
			registry.add(replacement, i%schedulerCount)
			registry.remove(c)
			c = replacement
		}
	})
	group.Wait()
	expect.Equal(t, "calls while a connection remains", callCount.Load(), 0)
	registry.remove(c)
	registry.stop()
	expect.Equal(t, "calls after the last removal", callCount.Load(), 1)
}

// BenchmarkLockHold_ConnRegistry measures the two critical sections of one connection.
func BenchmarkLockHold_ConnRegistry(b *testing.B) {
	registry, c := newConnRegistry(1, nil), new(clientConn)
	registry.add(new(clientConn), 0)
	for b.Loop() {
		registry.add(c, 0)
		registry.remove(c)
	}
}
