package install

import (
	"net/http"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

func TestAdoptedEventStream_ReconnectsOnlyAfterGET(t *testing.T) {
	t.Parallel()
	const firstEvent, nextEvent = "id: 1\ndata: a\n\n", "data: b\n\n"
	origin := testenv.NewOrigin(t)
	gateway := fixture.Install(t, testenv.FormatAppPool(origin.Addr)+"pool_defaults: {stream_grace: 0s}")
	gateway.SwapBinary(testenv.BuildReleasedBinary(t))
	gateway.Start()
	openStream := func(method string) (*testenv.Client, *testenv.Request, *testenv.Response) {
		client := gateway.Dial()
		client.SendRequest(method, "/", "", "Accept: text/event-stream")
		request := origin.WaitForRequest()
		request.Send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + firstEvent)
		response := client.ReadHead()
		expect.Equal(t, "the first event", client.ReadChunks(len(firstEvent)), firstEvent)
		return client, request, response
	}
	getClient, getRequest, _ := openStream(http.MethodGet)
	postClient, _, postResponse := openStream(http.MethodPost)

	gateway.SwapBinary(testenv.BuildBinary(t))
	gateway.Upgrade()
	gateway.WaitForOneGeneration() // the streams have moved
	getRequest.Send(nextEvent)     // this event has no ID, so the last event ID is unchanged
	expect.Equal(t, "the next event", getClient.ReadChunks(len(nextEvent)), nextEvent)
	gateway.StartCommand("drain", "--force", "--timeout", "1s", origin.Addr).ExpectExit(3)
	getClient.Expect("0\r\n\r\n")
	postClient.ExpectTruncatedBody(postResponse)
}
