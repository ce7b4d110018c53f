package lameduck

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestListen_CloseResetsNoEstablishedConn(t *testing.T) {
	listener, err := Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var establishedCount atomic.Int64
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for {
				conn, err := net.DialTimeout("tcp", listener.Addr().String(), 500*time.Millisecond)
				if err != nil {
					return
				}
				establishedCount.Add(1)
				conn.Close()
			}
		})
	}
	var acceptedCount int64
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		conn.Close()
		if acceptedCount++; acceptedCount == 100 {
			go listener.Close()
		}
	}
	clients.Wait()
	// A dial that timed out on a busy machine may have been accepted as well.
	if establishedCount.Load() > acceptedCount {
		t.Errorf("%d connections were established, and %d accepted", establishedCount.Load(), acceptedCount)
	}
}
