package proxy

import (
	"testing"

	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestGroupSet_QueuedRequestNeedsNoTransferSlot(t *testing.T) {
	var groups groupSet
	groups.init(new(socket.Waiter))
	for range transferSlotCount {
		expect.True(t, "joined with a free transfer slot", groups.tryJoin(new(clientConn)))
	}
	c := new(clientConn)
	expect.False(t, "joined without a free transfer slot", groups.tryJoin(c))
	c.hasQueuedRequest.Store(true)
	expect.True(t, "joined with a queued request", groups.tryJoin(c))
}
