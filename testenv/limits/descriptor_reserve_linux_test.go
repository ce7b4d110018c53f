package limits

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

// setUlimit makes the gateway's next process run with "ulimit flag limit".
func setUlimit(g *fixture.Gateway, flag string, limit int) {
	g.SwapBinary(testenv.WriteScript(g.T, fmt.Sprintf(`ulimit %s %d && exec %q "$@"`, flag, limit, testenv.BuildBinary(g.T))))
}

func TestAccept_ReservesDescriptorsForUpstreamsAndAdminAPI(t *testing.T) {
	t.Parallel()
	a, b := testenv.ServeSample(t, "a"), testenv.ReserveAddr(t)
	g := fixture.Install(t, testenv.FormatAppPool(a.Addr, b)+"limits: {head_timeout: 1m}")
	setUlimit(g, "-n", 200)
	g.Start()
	clients := make([]*testenv.Client, 300)
	for i := range clients {
		clients[i] = g.Dial()
	}
	g.WaitForLog("accept failed; new connections remain in the listen backlog", outOfDescriptors)

	g.MustRun("drain", b)
	clients[0].SendRequest("GET", "/", "")
	clients[0].ExpectStatus(200)
	g.Upgrade()
	expectDrains(t, g, b)
	for _, client := range clients {
		client.SendRequest("POST", "/", "")
		client.ExpectStatus(200)
		client.Close()
	}
}

func TestHandover_ReservesDescriptorsForUpstreams(t *testing.T) {
	t.Parallel()
	const limit, reserve = 200, 200 / 16
	origin := testenv.NewOrigin(t)
	g := fixture.Start(t, testenv.FormatAppPool(origin.Addr))
	clients := make([]*testenv.Client, limit-30) // these fit within the limit, but would leave no descriptors for upstreams
	for i := range clients {
		clients[i] = g.Dial()
		clients[i].SendRequest("GET", "/", "")
		origin.WaitForRequest().FinishResponse("HTTP/1.1 204 No Content\r\n\r\n")
		clients[i].ExpectStatus(204)
	}
	setUlimit(g, "-n", limit)
	g.Upgrade()

	for batch := range slices.Chunk(clients, reserve) {
		var requests []*testenv.Request
		for _, client := range batch {
			client.SendRequest("POST", "/", "")
			requests = append(requests, origin.WaitForRequest())
		}
		for i, request := range requests {
			request.FinishResponse("HTTP/1.1 204 No Content\r\n\r\n")
			batch[i].ExpectStatus(204)
		}
	}
}
