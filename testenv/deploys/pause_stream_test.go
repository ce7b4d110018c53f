package deploys_test

import (
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestPause_WaitsOnlyForTheEventStreamOfAPOST(t *testing.T) {
	t.Parallel()
	origin := testenv.NewOrigin(t)
	gateway := testenv.Start(t, testenv.FormatAppPool(origin.Addr))
	requests := map[string]*testenv.Request{}
	for _, method := range []string{"GET", "POST"} {
		request := fixture.StartRequest(gateway.Dial(), origin, method, "/")
		requests[method] = request.Request
		requests[method].Send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
		request.Client.ReadHead()
	}
	gateway.Upgrade()
	pause := gateway.StartCommand("pause", "app")
	pause.WaitForLog("1 in flight")
	requests["POST"].FinishResponse("0\r\n\r\n")
	pause.ExpectExit(0)
}
