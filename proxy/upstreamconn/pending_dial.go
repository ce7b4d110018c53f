package upstreamconn

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/upstream"
)

// pendingDial is a dial in progress that may yield an HTTP/2 connection. Other requests wait for that
// connection instead of dialling. The connection's estimated capacity limits how many requests may wait.
type pendingDial struct {
	isForImmovable bool // see DialOptions.IsImmovable
	schedulerIndex int  // the scheduler of the request that dials
	isOptional     bool // another scheduler has a connection; see shouldDialOwnConn

	// h2ConnPool.mu guards these.
	remainingCapacity http2.Capacity
	waiters           []*socket.Waiter

	isDone atomic.Bool
	err    error // valid once isDone is set; the dial's error, if the waiters must fail too
}

// reserve subtracts a request from the remaining capacity, and reports whether there was enough.
func (p *pendingDial) reserve(profile *http2.RequestProfile) bool {
	if p.remainingCapacity.StreamCount <= 0 || profile.BodySize() > max(p.remainingCapacity.BodyBytes, 0) {
		return false
	}
	p.remainingCapacity.StreamCount--
	p.remainingCapacity.BodyBytes -= profile.BodySize()
	return true
}

func (p *pendingDial) waitUntilDone(wait func() error) error {
	for !p.isDone.Load() {
		if err := wait(); err != nil {
			return err
		}
	}
	return p.err
}

// joinDial returns a pending dial for a request to wait for. It creates a new dial if no pending dial has
// capacity, or if mayWait is false. isOwner is then true, and the caller must finish the dial. The
// caller holds pool.mu.
func (pool *h2ConnPool) joinDial(options *DialOptions, profile *http2.RequestProfile, schedulerIndex int, mayWait bool) (dial *pendingDial, isOwner bool) {
	reserveDial := func(isOwn bool) *pendingDial {
		for _, dial := range pool.dials {
			if (dial.schedulerIndex == schedulerIndex) == isOwn && dial.isForImmovable == options.IsImmovable && dial.reserve(profile) {
				return dial
			}
		}
		return nil
	}
	if mayWait {
		if dial = reserveDial(true); dial == nil && !pool.shouldDialOwnConn(schedulerIndex) {
			dial = reserveDial(false)
		}
		if dial != nil {
			dial.waiters = append(dial.waiters, options.Waiter)
			return dial, false
		}
	}
	dial = &pendingDial{isForImmovable: options.IsImmovable, schedulerIndex: schedulerIndex, remainingCapacity: cmp.Or(pool.capacity, http2.DefaultCapacity)}
	dial.isOptional = slices.ContainsFunc(pool.conns, func(c *SharedConn) bool { return c.schedulerIndex != schedulerIndex })
	if dial.reserve(profile) {
		pool.dials = append(pool.dials, dial)
	}
	return dial, true
}

// finishDial wakes the requests that wait for dial. They fail with err, unless it is nil.
func (pool *h2ConnPool) finishDial(dial *pendingDial, hasFailed bool, err error) {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.dials = slices.DeleteFunc(pool.dials, func(other *pendingDial) bool { return other == dial })
	if dial.err = err; hasFailed {
		pool.dialFailedAt = time.Now()
	}
	dial.isDone.Store(true)
	for _, w := range dial.waiters {
		w.Wake()
	}
}

// dialShared returns a Stream on a connection that this request or a concurrent one has dialled.
func (d *Dialer) dialShared(u *upstream.Upstream, options *DialOptions, profile *http2.RequestProfile) (Stream, error) {
	handle := newH2Handle(u)
	// A request may wait for another request's dial and still get no stream. It joins no dial after
	// joinDeadline, so that the rest of connect_timeout remains for its own dial.
	joinDeadline := options.Waiter.Now().Add(u.PoolConfig().ConnectTimeout / 4)
	for mayShareDial(u, options) {
		dial, isOwner := handle.openOrJoinDial(options, profile, options.Waiter.Now().Before(joinDeadline))
		switch {
		case dial == nil:
			return handle, nil
		case isOwner:
			return d.runPendingDial(handle, dial, options, profile)
		}
		if err := dial.waitUntilDone(d.Wait); err != nil {
			handle.Close()
			return nil, err
		}
	}
	handle.Close()
	return d.dialDirect(u, options)
}

func mayShareDial(u *upstream.Upstream, options *DialOptions) bool {
	return !options.IsPrivate && allowsHTTP2(u, options) && getProtocolHint(u) != selectsHTTP1
}

// openOrJoinDial tries to open a stream on an existing connection, and returns a nil dial if it
// succeeds. Otherwise it returns the results of joinDial.
func (handle *h2Handle) openOrJoinDial(options *DialOptions, profile *http2.RequestProfile, mayWait bool) (dial *pendingDial, isOwner bool) {
	handle.pool.mu.Lock()
	defer handle.pool.mu.Unlock()
	schedulerIndex := options.Waiter.SchedulerIndex()
	if handle.scanConns(options, profile, schedulerIndex) {
		return nil, false
	}
	return handle.pool.joinDial(options, profile, schedulerIndex, mayWait)
}

// optionalDialTimeout is how long a request waits for an optional dial before it tries the existing
// connections. An upstream at its connection limit may never complete the handshake.
const optionalDialTimeout = 250 * time.Millisecond

var errDialAbandoned = errors.New("an existing connection has accepted the stream")

// runPendingDial dials for the request that owns dial. It either returns handle or closes it. If the
// request is interrupted, the waiters get no error, and one of them dials next.
func (d *Dialer) runPendingDial(handle *h2Handle, dial *pendingDial, options *DialOptions, profile *http2.RequestProfile) (stream Stream, err error) {
	var waitErr, sharedErr error
	defer func() {
		if handle.pool.finishDial(dial, err != nil || waitErr != nil, sharedErr); !errors.Is(waitErr, errDialAbandoned) {
			handle.Close()
		}
	}()
	abandonAt := options.Waiter.Now().Add(optionalDialTimeout)
	ownerDialer := *d
	ownerDialer.Wait = func() error {
		switch {
		case !dial.isOptional:
		case options.Waiter.Now().Before(abandonAt):
			options.Waiter.WakeAt(abandonAt)
		case handle.openStream(options, profile, dial.schedulerIndex):
			waitErr = errDialAbandoned
			return waitErr
		}
		waitErr = d.Wait()
		return waitErr
	}
	switch stream, err = ownerDialer.dialDirect(handle.pool.upstream, options); {
	case errors.Is(waitErr, errDialAbandoned):
		return handle, nil
	case waitErr == nil:
		sharedErr = err
	}
	return stream, err
}
