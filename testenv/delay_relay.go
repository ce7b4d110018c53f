package testenv

import (
	"bytes"
	"context"
	"net"
	"testing"
	"time"
)

// StartDelayRelay is [StartRelay] for a test that needs only the relay's address.
func StartDelayRelay(t testing.TB, addr string, roundTrip time.Duration) string {
	t.Helper()
	return StartRelay(t, addr, roundTrip).Addr
}

// StartRelay starts a TCP relay to addr that counts its connections and adds the latency roundTrip. It
// does not limit bandwidth.
func StartRelay(t testing.TB, addr string, roundTrip time.Duration) *Endpoint {
	t.Helper()
	relay := new(Endpoint)
	relay.start(t, ReserveAddr(t), func(listener net.Listener) {
		for {
			clientConn, err := listener.Accept()
			if err != nil {
				return
			}
			relay.recordConn(clientConn)
			go relayWithDelay(t.Context(), clientConn, addr, roundTrip/2)
		}
	})
	return relay
}

func relayWithDelay(ctx context.Context, clientConn net.Conn, addr string, delay time.Duration) {
	defer clientConn.Close()
	serverConn, err := net.Dial("tcp", addr)
	if err != nil {
		return // the client sees its connection close
	}
	defer serverConn.Close()
	defer context.AfterFunc(ctx, func() { clientConn.Close(); serverConn.Close() })()
	responseDone := make(chan struct{})
	go func() {
		copyWithDelay(clientConn, serverConn, delay)
		close(responseDone)
	}()
	copyWithDelay(serverConn, clientConn, delay)
	<-responseDone
}

// copyWithDelay forwards the data from source, and then its EOF, each after delay.
func copyWithDelay(destination, source net.Conn, delay time.Duration) {
	type packet struct {
		due   time.Time
		bytes []byte
	}
	inFlight := make(chan packet, 4096)
	go func() {
		defer close(inFlight)
		for buffer := make([]byte, 64<<10); ; {
			n, err := source.Read(buffer)
			inFlight <- packet{time.Now().Add(delay), bytes.Clone(buffer[:n])}
			if err != nil {
				return
			}
		}
	}()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = destination.Write(p.bytes) // data for a closed connection is discarded
	}
	_ = destination.(*net.TCPConn).CloseWrite()
}
