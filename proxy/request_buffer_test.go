package proxy

import (
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

// nonBlockingClient is a client whose next body byte is always available.
type nonBlockingClient struct{ message.Client }

func (nonBlockingClient) Next() ([]byte, error) { return []byte("x"), nil }

// suspendingConn is a connection that is being handed over.
type suspendingConn struct{ exchangeConn }

func (suspendingConn) shouldSuspend(*exchange) bool { return true }

func TestBufferRequest_SuspendsUploadThatNeverBlocks(t *testing.T) {
	const bodySize = 4 * relay.YieldBudget / relay.ChunkCost
	x := new(exchange)
	x.server, x.conn, x.client, x.waiter = new(Server), suspendingConn{}, nonBlockingClient{}, new(socket.Waiter)
	x.server.hasStartedHandover.Store(true)
	x.pool = &config.Pool{BufferRequests: config.BufferAlways}
	x.pool.Retry.ReplayLimit, x.request.Length = bodySize, bodySize
	x.body.Begin(x.client, bodySize, replay.NewQuota(t.TempDir(), 1<<30, func(err error) { t.Error(err) }), tasktest.DirectWaiter{})
	defer x.body.Close()

	var result *failure
	runAsTask(x.waiter, func() { result = bufferRequest(x) })
	expect.Equal(t, "the result of bufferRequest", result, failSuspended)
}
