package protocol_test

import (
	"fmt"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const acceptEventStream = "Accept: text/event-stream"

// eventStream is a request, and the start of the response to it.
type eventStream struct {
	method, acceptField string
	status              int
	firstEvents         string
}

// open starts the stream, and returns when the client has received firstEvents.
func (s eventStream) open(gateway *testenv.Gateway, origin *testenv.Origin) (*testenv.Client, *testenv.Request) {
	client := gateway.Dial()
	client.SendRequest(s.method, "/", "", s.acceptField)
	request := origin.WaitForRequest()
	request.Send(fmt.Sprintf("HTTP/1.1 %d OK\r\nContent-Type: text/event-stream\r\n\r\n%s", s.status, s.firstEvents))
	client.ReadHead()
	client.ReadChunks(len(s.firstEvents))
	return client, request
}

func TestEventStream_ReconnectsOnlyWhereEventSourceWould(t *testing.T) {
	const withID = "id: 1\ndata: a\n\n"
	resumable := []eventStream{
		{"GET", acceptEventStream, 200, withID},
		{"GET", "accept: application/json, Text/Event-Stream; q=0.5", 200, "\uFEFFretry: 1000\r\r"},
	}
	nonResumable := []eventStream{
		{"POST", acceptEventStream, 200, withID},
		{"GET", "Accept: */*", 200, withID},
		{"GET", acceptEventStream + ";q=0.0", 200, withID},
		{"GET", acceptEventStream, 201, withID},
		{"GET", acceptEventStream, 200, "retry: soon\n\n"},
		{"GET", acceptEventStream, 200, withID + "id:\n\n"},
		{"GET", acceptEventStream, 200, "id: \x00\n\n"},
	}
	for _, isUpgraded := range []bool{false, true} {
		t.Run(fmt.Sprint("upgraded=", isUpgraded), func(t *testing.T) {
			gateway, origin, _ := startGateway(t, zeroStreamGrace)
			for _, stream := range append(resumable, nonResumable...) {
				stream.open(gateway, origin)
			}
			if isUpgraded {
				gateway.Upgrade()
			}
			result := gateway.Run("drain", "--force", "--json", "--timeout", "2s", origin.Addr)
			expect.Contains(t, removeWhitespace(result.Stdout), fmt.Sprintf(`"reconnected":%d,"cut":%d`, len(resumable), len(nonResumable)))
		})
	}
}

func TestEventStream_ContinuesPastAnEventThatResetsItsID(t *testing.T) {
	gateway, origin, _ := startGateway(t, zeroStreamGrace)
	client, request := eventStream{"GET", acceptEventStream, 200, "id: 1\n\ndata: a\n"}.open(gateway, origin)
	drain := gateway.StartCommand("drain", "--force", origin.Addr)
	client.ExpectIdle(maxReconnectDelay)
	const rest = "id\n\nid: 2\n\n"
	request.Send(rest + "data: for the next connection\n\n")
	expect.Equal(t, "the rest of the body", client.ReadChunks(len(rest)), rest)
	client.Expect(fixture.ExpandCRLF("0||"))
	drain.ExpectExit(0)
}
