package proxy

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// shutdown is a graceful shutdown of the server, of one connection or of one exchange. It is immutable.
type shutdown struct {
	startedAt, deadline time.Time
	abortFailure        *failure // the failure of an exchange that is still running at deadline
}

// isShutdownAbort reports whether f is the abortFailure of a shutdown.
func isShutdownAbort(f *failure) bool {
	return f == failShutdownAbort || f == failRejectedConnAbort || f == failDeniedRequestAbort
}

// selectEarlierShutdown returns the shutdown with the earlier deadline. Each argument may be nil.
func selectEarlierShutdown(a, b *shutdown) *shutdown {
	if a == nil || b != nil && b.deadline.Before(a.deadline) {
		return b
	}
	return a
}

// getOrBeginShutdown returns previous if it is not nil, so that a later upgrade does not move the
// deadline. Otherwise it returns a shutdown that begins now and ends after timeout.
func getOrBeginShutdown(previous *handover.Shutdown, timeout time.Duration) *handover.Shutdown {
	if previous != nil {
		return previous
	}
	now := time.Now()
	return &handover.Shutdown{StartedAt: monotime.FromTime(now), Deadline: monotime.FromTime(now.Add(timeout))}
}

// importShutdown returns nil if state is nil.
func importShutdown(state *handover.Shutdown, abortFailure *failure) *shutdown {
	if state == nil {
		return nil
	}
	return &shutdown{state.StartedAt.ToTime(), state.Deadline.ToTime(), abortFailure}
}

// export returns nil if s is nil.
func (s *shutdown) export() *handover.Shutdown {
	if s == nil {
		return nil
	}
	return &handover.Shutdown{StartedAt: monotime.FromTime(s.startedAt), Deadline: monotime.FromTime(s.deadline)}
}

// deniedExchangeConn is the exchangeConn of an imported exchange that a config has denied. It adds a
// shutdown that applies only to that exchange. Because it is a wrapper, ordinary exchanges need no
// extra field or check.
type deniedExchangeConn struct {
	exchangeConn
	ownShutdown *shutdown
}

// getShutdown implements exchangeConn.
func (c *deniedExchangeConn) getShutdown() *shutdown {
	return selectEarlierShutdown(c.exchangeConn.getShutdown(), c.ownShutdown)
}
