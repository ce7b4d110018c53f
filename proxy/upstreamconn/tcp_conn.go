package upstreamconn

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/tcp"
	"github.com/ebbgate/ebbgate/upstream"
)

// tcpConn carries one client's plain TCP connection.
type tcpConn struct {
	tcp.Upstream
	*baseConn
}

func newTCPConn(base *baseConn) *tcpConn { return &tcpConn{tcp.NewUpstream(base.transport), base} }

func (*tcpConn) IsReused() bool             { return false }
func (*tcpConn) CanReportUnprocessed() bool { return false }

func (c *tcpConn) Finish(bool) (upstream.Conn, time.Duration) {
	c.Release()
	c.close()
	return nil, 0
}
