package upstreamconn

import (
	"sync/atomic"

	"github.com/ebbgate/ebbgate/upstream"
)

// upstreamState is the state that this package keeps for one upstream.
type upstreamState struct {
	h2Pool atomic.Pointer[h2ConnPool] // nil while the upstream has no h2Handle
	hint   atomic.Pointer[hintEntry]  // nil if there is no hint, or it has expired
}

// loadUpstreamState returns the state of u, and creates it on first use.
func loadUpstreamState(u *upstream.Upstream) *upstreamState {
	slot := u.ProtocolState()
	if state, ok := slot.Load().(*upstreamState); ok {
		return state
	}
	slot.CompareAndSwap(nil, new(upstreamState))
	return slot.Load().(*upstreamState)
}
