package streams_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// lengthMismatchCases are bodies in two DATA frames whose total size differs from their
// content-length.
var lengthMismatchCases = map[string]struct {
	length        int
	first, second string
}{
	"longer":            {4, "data", "more"},
	"longer than empty": {0, "", "more"},
	"shorter":           {9, "data", "more"},
}

func TestResponseLengthMismatch_DoesNotAppearComplete(t *testing.T) {
	for name, c := range lengthMismatchCases {
		t.Run(name, func(t *testing.T) {
			gateway, origin := startWithH2CUpstream(t)
			client := gateway.Dial()
			client.SendRequest("GET", "/", "")
			upstream := origin.accept()
			upstream.expectFramePrefix("HEADERS 1")
			upstream.sendHeaders(1, fmt.Sprint(":status=200|content-length=", c.length), keepOpen)
			upstream.sendData(1, c.first, keepOpen)
			upstream.waitForPingAck()
			upstream.sendData(1, c.second, endStream)

			response, err := http.ReadResponse(client.Reader(), nil)
			expect.NoError(t, err)
			defer response.Body.Close()
			if body, err := io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusBadGateway {
				t.Errorf("the client received a complete %d response with the body %q", response.StatusCode, body)
			}
		})
	}
}

func TestRequestLengthMismatch_DoesNotAppearComplete(t *testing.T) {
	for name, c := range lengthMismatchCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var completeCount atomic.Int64
			server := testenv.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if _, err := io.ReadAll(r.Body); err == nil && r.Method == http.MethodPost {
					completeCount.Add(1)
				}
				w.WriteHeader(http.StatusNoContent)
			}))
			client := dialHTTP2(t, testenv.Start(t, testenv.FormatAppPool(server.Addr)))
			client.sendHeaders(1, fmt.Sprint(formatRequestHead("POST", "/"), "|content-length=", c.length), keepOpen)
			client.sendData(1, c.first, keepOpen)
			// A complete second exchange gives the first request time to reach the upstream.
			client.sendHeaders(3, formatRequestHead("GET", "/"), endStream)
			client.expectFrames("HEADERS 3 :status=204 END")
			client.sendData(1, c.second, endStream)
			client.expectFrames("RST_STREAM 1 PROTOCOL_ERROR")
			expect.Equal(t, "the number of complete POSTs", completeCount.Load(), 0)
		})
	}
}

func TestSeparateEndStream_CompletesDeclaredLength(t *testing.T) {
	for _, body := range []string{"", "data"} {
		t.Run(fmt.Sprint(len(body)), func(t *testing.T) {
			gateway, origin := startWithH2CUpstream(t)
			client, length := dialHTTP2(t, gateway), fmt.Sprint("|content-length=", len(body))
			send := func(p *peer, head string) {
				p.sendHeaders(1, head+length, keepOpen)
				p.sendData(1, body, keepOpen)
				p.waitForPingAck()
				p.sendData(1, "", endStream)
			}
			send(client, formatRequestHead("POST", "/"))
			upstream := origin.accept()
			expectMessage(upstream, body)
			send(upstream, ":status=200")
			expectMessage(client, body)
		})
	}
}

// expectMessage reads stream 1 to its end.
func expectMessage(p *peer, body string) {
	p.t.Helper()
	received := ""
	if !strings.HasSuffix(p.readFrame(), " END") {
		received = p.readBody(1)
	}
	expect.Equal(p.t, "the body", received, body)
}
