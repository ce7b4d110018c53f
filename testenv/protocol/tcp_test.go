package protocol_test

import (
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// serveTCP sends name on each connection, echoes the input until EOF, and then sends "bye".
func serveTCP(t *testing.T, addr, name string) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, name)
				_, _ = io.Copy(conn, conn) // the client detects any failure
				fmt.Fprint(conn, "bye")
			}()
		}
	}()
}

func startTCPGateway(t *testing.T, upstreams ...string) *testenv.Gateway {
	gateway := testenv.Install(t, "")
	gateway.WriteConfig(testenv.FormatAppPool(upstreams...) + fmt.Sprintf("listeners: [{address: %q, pool: app}]", gateway.Addr))
	gateway.Start()
	return gateway
}

func TestTCPListener_QueuesThenRelaysBothDirections(t *testing.T) {
	t.Parallel()
	addr := testenv.ReserveAddr(t)
	gateway := startTCPGateway(t, addr)
	client, payload := gateway.Dial(), fixture.GenerateBytes(10<<20)
	go func() {
		if client.TrySend(payload) == nil {
			client.CloseWrite()
		}
	}()
	gateway.WaitForLog("queueing requests")
	serveTCP(t, addr, "a")
	rest, wasReset := client.ReadToEnd()
	expect.EqualBytes(t, "the echo", rest, "a"+payload+"bye")
	expect.False(t, "the connection was reset", wasReset)
	expect.Equal(t, "the logged error", gateway.WaitForAccessRecord("").Error, "")
}

func TestDrain_WaitsForTCPConnectionThenResetsIt(t *testing.T) {
	t.Parallel()
	addrA, addrB := testenv.ReserveAddr(t), testenv.ReserveAddr(t)
	serveTCP(t, addrA, "a")
	serveTCP(t, addrB, "b")
	gateway := startTCPGateway(t, addrA, addrB)
	client := gateway.Dial()
	drainedAddr, otherName := addrA, "b"
	if client.Read(1) == "b" {
		drainedAddr, otherName = addrB, "a"
	}
	gateway.MustRun("drain", "--no-wait", drainedAddr)
	gateway.Upgrade()
	for range 3 {
		gateway.Dial().Expect(otherName)
	}
	client.ExpectIdle(100 * time.Millisecond)
	client.Send("still here")
	client.Expect("still here")

	gateway.StartCommand("drain", "--timeout", "100ms", drainedAddr).ExpectExit(3)
	client.ExpectReset()
}
