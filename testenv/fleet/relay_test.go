package fleet_test

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// A tcpRelay forwards TCP connections. While isPartitioned is true, the connections stay open but no
// data is forwarded, as in a network partition.
type tcpRelay struct {
	addr          string
	isPartitioned atomic.Bool
}

func startRelay(t *testing.T, serverAddr string) *tcpRelay {
	listener, err := net.Listen("tcp", testenv.ReserveAddr(t))
	expect.NoError(t, err)
	r := &tcpRelay{addr: listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		r.isPartitioned.Store(false)
	})
	go r.acceptLoop(listener, serverAddr)
	return r
}

func (r *tcpRelay) acceptLoop(listener net.Listener, serverAddr string) {
	for {
		clientConn, err := listener.Accept()
		if err != nil {
			return
		}
		serverConn, err := net.Dial("tcp", serverAddr)
		if err != nil {
			clientConn.Close()
			continue
		}
		go r.copyData(clientConn, serverConn)
		go r.copyData(serverConn, clientConn)
	}
}

func (r *tcpRelay) copyData(destination io.WriteCloser, source io.Reader) {
	defer destination.Close()
	for buffer := make([]byte, 16<<10); ; {
		n, readErr := source.Read(buffer)
		for r.isPartitioned.Load() {
			time.Sleep(5 * time.Millisecond)
		}
		if _, writeErr := destination.Write(buffer[:n]); readErr != nil || writeErr != nil {
			return
		}
	}
}
