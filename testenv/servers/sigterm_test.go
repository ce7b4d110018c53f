package servers

import (
	"context"
	"net/http"
	"syscall"
	"testing"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/sampleapp"
	"github.com/ebbgate/ebbgate/drain/lameduck"
	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestLameDuck_SIGTERMBehindTwoGatewaysLosesNoRequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t, newLameDuckRuntime(t))
	members := f.startServerPair("v1")
	gateways := []*testenv.Gateway{
		testenv.Start(t, testenv.FormatAppPool(members...)),
		testenv.Start(t, testenv.FormatAppPool(members...)+"pool_defaults: {health: {}}"),
	}
	var loads []*observedLoad
	for i, gateway := range gateways {
		loads = append(loads, &observedLoad{Load: gateway.StartLoad(clientGroups...)})
		f.waitUntilServed(loads[i], 2)
	}
	for _, addr := range members {
		t.Log("shutdown took", f.stopServer(addr))
		f.startServer("v2-"+addr, addr)
		for _, load := range loads {
			f.waitUntilServed(load, 1)
		}
	}
	for i, gateway := range gateways {
		f.expectNoLoss(loads[i])
		gateway.WaitForLog("upstream is leaving")
		f.expectEachRequestSentOnce(gateway)
	}
}

// There is no other upstream, so the server closes its listener while it still receives requests.
func TestLameDuck_SIGTERMOfOnlyUpstreamLosesNoRequest(t *testing.T) {
	t.Parallel()
	f := newFixture(t, newLameDuckRuntime(t))
	addr := f.startServer("v1", testenv.ReserveAddr(t))
	gateway := testenv.Start(t, testenv.FormatAppPool(addr))
	load := &observedLoad{Load: gateway.StartLoad(clientGroups...)}
	socket := gateway.DialWebSocket("/")
	f.processes[addr].Signal(syscall.SIGTERM)
	gateway.WaitForLog("upstream is leaving")
	socket.ExpectEcho("still open")
	f.processes[addr].Signal(syscall.SIGTERM) // a process manager may repeat the signal
	socket.ExpectClose(websocket.StatusGoingAway)
	f.processes[addr].ExpectExit(0)

	f.startServer("v2", addr)
	f.waitUntilServed(load, 1)
	f.expectNoLoss(load)
	f.expectEachRequestSentOnce(gateway)
}

func TestLameDuck_ShutsDownOverHTTP2(t *testing.T) {
	t.Parallel()
	listener, err := lameduck.Listen("127.0.0.1:0")
	expect.NoError(t, err)
	f := newFixture(t, newLameDuckRuntime(t))
	f.names = []string{"h2c"}
	server := &http.Server{Handler: sampleapp.App{Name: "h2c", RequestLog: f.requestLog}, Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	serveErr := make(chan error, 1)
	go func() { serveErr <- new(lameduck.Duck).Serve(ctx, server, listener) }()

	gateway := testenv.Start(t, testenv.FormatAppPool("h2c://"+listener.Addr().String(), f.startServer("remaining", testenv.ReserveAddr(t))))
	load := &observedLoad{Load: gateway.StartLoad(clientGroups...)}
	f.waitUntilServed(load, 2)
	shutDown()
	if err := <-serveErr; err != nil {
		t.Error(err)
	}
	gateway.WaitForLog("upstream is leaving")
	load.WaitForRequests(5)
	f.expectNoLoss(load)
	f.expectEachRequestSentOnce(gateway)
}

func TestLameDuck_ShutsDownWithoutSignalingIdleGateway(t *testing.T) {
	t.Parallel()
	f := newFixture(t, newLameDuckRuntime(t))
	addr := f.startServer("v1", testenv.ReserveAddr(t))
	gateway := testenv.Start(t, testenv.FormatAppPool(addr))
	client := gateway.Dial()
	client.SendRequest("POST", "/", "before")
	client.ExpectStatus(200)
	t.Log("shutdown took", f.stopServer(addr))

	client.SendRequest("POST", "/", "during restart")
	gateway.WaitForLog("queueing requests")
	f.startServer("v2", addr)
	client.ExpectStatus(200)
	f.expectEachRequestSentOnce(gateway)
}
