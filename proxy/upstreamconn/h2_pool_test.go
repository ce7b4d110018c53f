package upstreamconn

import (
	"slices"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// newTestPool returns a pool with one connection on each of the schedulers.
func newTestPool(handleCount int, schedulerIndexes ...int) *h2ConnPool {
	pool := newH2Pool(nil, 4)
	pool.handleCount = handleCount
	for _, index := range schedulerIndexes {
		conn := http2.NewClient(nil, http2.Limits{MaxStreams: http2.MaxUpstreamStreams}, new(socket.Waiter), "http")
		pool.conns = append(pool.conns, &SharedConn{Conn: conn, schedulerIndex: index})
	}
	return pool
}

func newTestProfile(bodyLength int64) *http2.RequestProfile {
	req := &message.Request{Length: bodyLength}
	req.Fields.Add(message.Host, []byte("app"))
	return new(http2.NewRequestProfile(req, true))
}

// openTestStream returns the stream's connection, or nil if the request must dial.
func openTestStream(pool *h2ConnPool, schedulerIndex int, bodyLength int64) *SharedConn {
	handle := &h2Handle{pool: pool}
	handle.openStream(&DialOptions{Waiter: new(socket.Waiter)}, newTestProfile(bodyLength), schedulerIndex)
	return handle.conn
}

func TestOpenStream_MovesSharedConnectionAheadOfExclusiveOnes(t *testing.T) {
	const uploadCount = 3
	pool := newTestPool(uploadCount+1, make([]int, uploadCount+1)...)
	for index := range uploadCount {
		conn := openTestStream(pool, 0, message.UnknownLength)
		expect.Equal(t, "the index of an upload's connection", slices.Index(pool.conns, conn), index)
	}
	conn := openTestStream(pool, 0, 0)
	expect.Equal(t, "the index of the shared connection", slices.Index(pool.conns, conn), 0)
}

func TestOpenStream_PrefersOwnScheduler(t *testing.T) {
	const mustDial = -1
	for name, tc := range map[string]struct {
		schedulerIndex, handleCount int
		dials                       []*pendingDial
		hasDialFailed               bool
		expectedScheduler           int
	}{
		"own connection":               {schedulerIndex: 1, handleCount: 9, expectedScheduler: 1},
		"no own connection":            {schedulerIndex: 2, handleCount: 9, expectedScheduler: mustDial},
		"a connection for each handle": {schedulerIndex: 2, handleCount: 2},
		"own dial is pending":          {schedulerIndex: 2, handleCount: 9, dials: []*pendingDial{{schedulerIndex: 2}}},
		"another dial is pending":      {schedulerIndex: 2, handleCount: 9, dials: []*pendingDial{{schedulerIndex: 3}}, expectedScheduler: mustDial},
		"last dial has failed":         {schedulerIndex: 2, handleCount: 9, hasDialFailed: true},
	} {
		t.Run(name, func(t *testing.T) {
			pool := newTestPool(tc.handleCount, 0, 1)
			if pool.dials = tc.dials; tc.hasDialFailed {
				pool.dialFailedAt = time.Now()
			}
			actual := mustDial
			if conn := openTestStream(pool, tc.schedulerIndex, 0); conn != nil {
				actual = conn.schedulerIndex
			}
			expect.Equal(t, "the connection's scheduler", actual, tc.expectedScheduler)
		})
	}
}

func TestOpenStream_NeedsNoPoolLockAfterFirstStream(t *testing.T) {
	pool := newTestPool(9, 0, 1, 1)
	conn := openTestStream(pool, 1, 0)
	pool.mu.Lock()
	expect.True(t, "the second stream uses the same connection", openTestStream(pool, 1, 0) == conn)
	pool.mu.Unlock()
	pool.removeConn(conn)
	expect.True(t, "a stream uses the remaining connection", openTestStream(pool, 1, 0) == pool.conns[1])
}

func TestJoinDial_PrefersOwnScheduler(t *testing.T) {
	pool := newTestPool(2)
	join := func(schedulerIndex int) *pendingDial {
		dial, _ := pool.joinDial(&DialOptions{Waiter: new(socket.Waiter)}, newTestProfile(0), schedulerIndex, true)
		return dial
	}
	first, second := join(0), join(1)
	expect.True(t, "each scheduler has its own dial", first != second)
	expect.True(t, "a request joins its scheduler's dial", join(1) == second)
	expect.True(t, "there are no more dials than handles", join(2) == first)
}

// BenchmarkLockHold_H2Pool measures a request that cannot use firstConns. It scans the connections of
// three other schedulers, and opens a stream. The result includes closing that stream.
func BenchmarkLockHold_H2Pool(b *testing.B) {
	handle, profile := &h2Handle{pool: newTestPool(1, 0, 1, 2)}, newTestProfile(0)
	options := &DialOptions{Waiter: new(socket.Waiter)}
	for b.Loop() {
		if !handle.openStream(options, profile, 3) {
			b.Fatal("no connection accepted the stream")
		}
		handle.ClientStream.Close()
	}
}
