package http1

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
)

const (
	okResponse        = "HTTP/1.1 200 OK|"
	chunkedOKResponse = okResponse + "Transfer-Encoding: chunked||"
	headRequest       = "HEAD / HTTP/1.1|Host: a|"
	http10GetRequest  = "GET / HTTP/1.0|"
	upgradeRequest    = getRequest + "Connection: upgrade|Upgrade: x/2, WebSocket|"
)

var validResponses = []struct {
	name, request, input, expected string
	isReusable                     bool
}{
	{"Content-Length", getRequest, "HTTP/1.1 299 Fine, thanks|x-a: 1|Content-Length: 2|X-A: 2||hi", "", true},
	{"no reason phrase", getRequest, "HTTP/1.1 200|Content-Length: 0||", "HTTP/1.1 200 |Content-Length: 0||", true},
	{"chunks and trailers", getRequest, chunkedOKResponse + "1|h|1;x|i|0|Sum: 1||", chunkedOKResponse + "2|hi|0|Sum: 1||", true},
	{"close-delimited body", getRequest, okResponse + "|hi", chunkedOKResponse + "2|hi|0||", false},
	{"HTTP/1.0", getRequest, "HTTP/1.0 200 OK|Content-Length: 0||", okResponse + "Content-Length: 0||", false},
	{"HTTP/1.0 keep-alive", getRequest, "HTTP/1.0 200 OK|Connection: Keep-Alive|Content-Length: 0||", okResponse + "Content-Length: 0||", true},
	{"Connection: close is not forwarded", getRequest, okResponse + "Connection: close, a|A: 1|Content-Length: 0||", okResponse + "Content-Length: 0||", false},
	{"folded field line", getRequest, okResponse + "A: b| c|\td|Content-Length: 0||", okResponse + "A: b   c  \td|Content-Length: 0||", true},
	{"space before a colon", getRequest, okResponse + "A : b|Content-Length: 0||", okResponse + "A: b|Content-Length: 0||", true},
	{"mixed line endings", getRequest, okResponse + "A: b\nContent-Length: 0|\n", okResponse + "A: b|Content-Length: 0||", true},
	{"HEAD keeps its length", headRequest, okResponse + "Content-Length: 1234||", "", true},
	{"HEAD is not chunked", headRequest, chunkedOKResponse, okResponse + "|", true},
	{"304 keeps its length", getRequest, "HTTP/1.1 304 Same|Content-Length: 9||", "", true},
	{"204 has no framing", getRequest, "HTTP/1.1 204 None|Content-Length: 0||", "HTTP/1.1 204 None||", true},
	{"204 that may have a body", getRequest, "HTTP/1.1 204 None|Content-Length: 3||", "HTTP/1.1 204 None||", false},
	{"interim", getRequest, "HTTP/1.1 100 Go||HTTP/1.1 103 Hints|Link: <a>||" + okResponse + "Content-Length: 0||", "", true},
	{"no interim for HTTP/1.0", http10GetRequest, "HTTP/1.1 103 Hints||" + okResponse + "Content-Length: 0||", okResponse + "Content-Length: 0|Connection: close||", true},
	{"no chunks for HTTP/1.0", http10GetRequest + "Connection: keep-alive|", chunkedOKResponse + "2|hi|0|Sum: 1||", okResponse + "Connection: close||hi", true},
	{"keep-alive for HTTP/1.0", http10GetRequest + "Connection: keep-alive|", okResponse + "Content-Length: 0||", okResponse + "Content-Length: 0|Connection: keep-alive||", true},
	{"tunnel", upgradeRequest, "HTTP/1.1 101 Go|Connection: Upgrade|Upgrade: websocket||\x00|", "", false},
}

var invalidResponses = []struct {
	request, input string
	expected       error
}{
	{getRequest, "", io.EOF},
	{getRequest, "SSH-2.0-OpenSSH||", errMalformedStatusLine},
	{getRequest, "HTTP/1.1 20 OK||", errMalformedStatusLine},
	{getRequest, "HTTP/1.1 2000 OK||", errMalformedStatusLine},
	{getRequest, "HTTP/1.1 099 OK||", errMalformedStatusLine},
	{getRequest, "HTTP/2.0 200 OK||", errUnsupportedVersion},
	{getRequest, okResponse + " A: b||", errFoldedFieldLine},
	{getRequest, okResponse + "A\x00: b||", message.ErrControlCharacter},
	{getRequest, okResponse + "no colon||", message.ErrMalformedFieldName},
	{getRequest, okResponse + "Content-Length: 1|Content-Length: 2||ab", message.ErrInvalidContentLength},
	{getRequest, okResponse + "Content-Length: 1|Transfer-Encoding: chunked||0||", errConflictingFraming},
	{getRequest, okResponse + "Transfer-Encoding: gzip||", errNotChunked},
	{getRequest, "HTTP/1.1 101 Go|Connection: upgrade|Upgrade: websocket||", errUnrequestedUpgrade},
	{upgradeRequest, "HTTP/1.1 101 Go|Connection: upgrade|Upgrade: h2c||", errUnrequestedUpgrade},
	{getRequest, okResponse, io.ErrUnexpectedEOF},
	{getRequest, okResponse + "Content-Length: 500||seven..", io.ErrUnexpectedEOF},
	{getRequest, chunkedOKResponse + "1|a|", io.ErrUnexpectedEOF},
	{getRequest, chunkedOKResponse + "z|", errMalformedChunkSize},
}

func TestResponse_ValidInputIsForwarded(t *testing.T) {
	for _, c := range validResponses {
		if c.expected == "" {
			c.expected = c.input
		}
		for _, readSize := range readSizes {
			actual, isReusable, err := forwardResponse(expandCRLF(c.request+"|"), expandCRLF(c.input), readSize)
			if err != nil || mergeChunks(actual) != expandCRLF(c.expected) || isReusable != c.isReusable {
				t.Errorf("%s, %d bytes at a time: forwarded %q, reusable %t (%v); expected %q, %t",
					c.name, readSize, actual, isReusable, err, expandCRLF(c.expected), c.isReusable)
			}
		}
	}
}

func TestResponse_MalformedInputIsRejected(t *testing.T) {
	for _, c := range invalidResponses {
		for _, readSize := range readSizes {
			if _, isReusable, err := forwardResponse(expandCRLF(c.request+"|"), expandCRLF(c.input), readSize); !errors.Is(err, c.expected) || isReusable {
				t.Errorf("%q, %d bytes at a time: error %v, reusable %t; expected %v", c.input, readSize, err, isReusable, c.expected)
			}
		}
	}
}

func TestClientConn_ExtraBytesPreventReuse(t *testing.T) {
	_, isReusable, err := forwardResponse(expandCRLF(headRequest+"|"), expandCRLF(okResponse+"Content-Length: 2||hi"), 1<<20)
	if err != nil || isReusable {
		t.Errorf("reusable is %t (%v) after a response to HEAD with a body, expected false", isReusable, err)
	}
}

func TestParseKeepAliveTimeout_KnownValues(t *testing.T) {
	for value, expected := range map[string]time.Duration{
		"timeout=5": 5 * time.Second, `max=100, Timeout = "20"`: 20 * time.Second, "timeout=0": 0, "max=5": -1, "timeout=-1": -1,
	} {
		if actual := parseKeepAliveTimeout([]byte(value)); actual != expected {
			t.Errorf("Keep-Alive: %s gives %v, expected %v", value, actual, expected)
		}
	}
}
