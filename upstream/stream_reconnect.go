package upstream

import "time"

// ReconnectSince returns the time from which a resumable stream should reconnect to another upstream,
// or zero. Wake is called whenever the result changes. Unlike a [DrainDeadline], this time aborts no
// request, because the gateway has no information on when the upstream will stop.
func (l *Lease) ReconnectSince() time.Time {
	if since := l.upstream.reconnectSince.Load(); since != nil {
		return *since
	}
	return time.Time{}
}

// streamReconnector makes streams reconnect when their upstream is shutting down. It does so only
// while another upstream is ready, because otherwise the clients would reconnect to the same upstream.
// Pool.mu guards it.
type streamReconnector struct {
	shuttingDown map[*Upstream]bool
	hasReadyPeer bool
}

// update starts or stops the reconnection of streams after u's state has been recomputed.
func (r *streamReconnector) update(u *Upstream, b *balancer, now time.Time) {
	if u.inputs.isShuttingDown() && u.state != StateDrained {
		r.shuttingDown[u] = true
	} else {
		delete(r.shuttingDown, u)
	}
	hasReadyPeer := len(r.shuttingDown) > 0 && b.hasReady()
	u.setReconnect(hasReadyPeer && r.shuttingDown[u], now)
	if hasReadyPeer != r.hasReadyPeer {
		r.hasReadyPeer = hasReadyPeer
		for other := range r.shuttingDown {
			other.setReconnect(hasReadyPeer, now)
		}
	}
}

func (u *Upstream) setReconnect(shouldReconnect bool, now time.Time) {
	switch {
	case shouldReconnect == (u.reconnectSince.Load() != nil):
		return
	case shouldReconnect:
		u.reconnectSince.Store(new(now))
	default:
		u.reconnectSince.Store(nil)
	}
	u.wakeLeases()
}
