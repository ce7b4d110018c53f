package http1

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
)

const (
	getRequest         = "GET / HTTP/1.1|Host: a|"
	postRequest        = "POST / HTTP/1.1|Host: a|"
	chunkedPostRequest = postRequest + "Transfer-Encoding: chunked||"
)

// validRequests pairs each input with the bytes that must be forwarded. An empty expected field means that input is forwarded unchanged.
var validRequests = []struct{ name, input, expected string }{
	{name: "field order and letter case", input: "GET / HTTP/1.1|zeta: 1|hOsT: A.test.:80|X-a: 1|Zeta: 2|Empty: ||"},
	{name: "raw target", input: "GET /a/%2F//b/../%zz;c?d#f\xff{} HTTP/1.1|Host: a||"},
	{name: "unknown method", input: "M-SEARCH /x HTTP/1.1|Host: [::1]:80||"},
	{name: "asterisk", input: "OPTIONS * HTTP/1.1|Host: a||"},
	{name: "tab and non-ASCII bytes in a value", input: getRequest + "A: 0123456789\tb\xe9 c\t0123456789||"},
	{name: "Content-Length", input: postRequest + "content-length: 05||hello"},
	{name: "large cookie", input: getRequest + "Cookie: " + strings.Repeat("x", 20000) + "||"},
	{"space around a value", getRequest + "A:\t b \t|B:c||", getRequest + "A: b|B: c||"},
	{"empty lines first", "||" + getRequest + "|", getRequest + "|"},
	{"only LF", "GET / HTTP/1.1\nHost: a\n\n", getRequest + "|"},
	{"later minor version", "GET / HTTP/1.7|Host: a||", getRequest + "|"},
	{"HTTP/1.0 drops Expect", "POST / HTTP/1.0|Host: a|Expect: 100-continue||", postRequest + "|"},
	{"absolute form", "GET HTTP://a/ HTTP/1.1|Host: other||", getRequest + "|"},
	{"absolute form, no path", "GET http://a?q HTTP/1.0||", "GET /?q HTTP/1.1|Host: a||"},
	{"absolute OPTIONS", "OPTIONS http://a HTTP/1.1|Host: a||", "OPTIONS * HTTP/1.1|Host: a||"},
	{"repeated Content-Length", postRequest + "Content-Length: 2, 2|A: b|Content-Length: 2||hi", postRequest + "Content-Length: 2|A: b||hi"},
	{"hop-by-hop", getRequest + "Connection: x-a, close|Connection: X-B|X-A: 1|x-b: 2|X-C: 3|Keep-Alive: 5|Proxy-Connection: x|Proxy-Authorization: y|TE: gzip|Upgrade: z||", getRequest + "X-C: 3||"},
	{"framing is not hop-by-hop", postRequest + "Connection: content-length, host|Content-Length: 2||hi", postRequest + "Content-Length: 2||hi"},
	{"TE: trailers", getRequest + "TE: gzip, Trailers||", getRequest + "Connection: TE|TE: trailers||"},
	{"upgrade", getRequest + "Connection: keep-alive, upgrade|Upgrade: websocket||", getRequest + "Connection: Upgrade|Upgrade: websocket||"},
	{"no tunnel for h2c", getRequest + "Connection: Upgrade, HTTP2-Settings|Upgrade: h2c|HTTP2-Settings: AA||", getRequest + "|"},
	{"no upgrade with a body", postRequest + "Connection: Upgrade|Upgrade: x|Content-Length: 1||a", postRequest + "Content-Length: 1||a"},
	{"chunks", postRequest + "transfer-encoding: Chunked||2;a=\"b\"|he|003 |llo|A|0123456789|000||", chunkedPostRequest + "f|hello0123456789|0||"},
	{"trailers", chunkedPostRequest + "1|a|0|Sum: 1|Content-Length: 9|X-Forwarded-For: b|sum: 2||", chunkedPostRequest + "1|a|0|Sum: 1|sum: 2||"},
}

var invalidRequests = []struct {
	input    string
	expected error
}{
	{"GET /|", errMalformedRequestLine},
	{"GET /||", errMalformedRequestLine},
	{" GET / HTTP/1.1|Host: a||", errMalformedRequestLine},
	{"GET / http/1.1|Host: a||", errMalformedRequestLine},
	{"GET / HTTP/1.1 |Host: a||", errMalformedRequestLine},
	{"GET\t/ HTTP/1.1|Host: a||", errMalformedRequestLine},
	{"GET  HTTP/1.1|Host: a||", errMalformedRequestLine},
	{"GET  / HTTP/1.1|Host: a||", message.ErrMalformedTarget},
	{"GET /a b HTTP/1.1|Host: a||", message.ErrMalformedTarget},
	{"GET /a#/../b HTTP/1.1|Host: a||", message.ErrMalformedTarget},
	{"GET a HTTP/1.1|Host: a||", message.ErrMalformedTarget},
	{"GET * HTTP/1.1|Host: a||", message.ErrMalformedTarget},
	{"GET ftp://a/ HTTP/1.1|Host: a||", message.ErrMalformedTarget},
	{"GET http://u@a/ HTTP/1.1|Host: a||", message.ErrMalformedTarget},
	{"GET /\x00 HTTP/1.1|Host: a||", message.ErrControlCharacter},
	{"\x16\x03\x01\x02\x00\x01||", message.ErrControlCharacter},
	{"PRI * HTTP/2.0||SM||", errUnsupportedVersion},
	{"CONNECT a:443 HTTP/1.1|Host: a:443||", message.ErrConnectUnsupported},
	{"GET / HTTP/1.1||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host:||", message.ErrInvalidHost},
	{getRequest + "Host: a||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host: a,b||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host: a b||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host: a/b||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host: a:b||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host: [::1||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host: %73taff.example||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host: [fe80::1%25eth0]||", message.ErrInvalidHost},
	{"GET / HTTP/1.1|Host: [abc.de]||", message.ErrInvalidHost},
	{getRequest + "A : b||", message.ErrMalformedFieldName},
	{getRequest + ": b||", message.ErrMalformedFieldName},
	{getRequest + "A||", message.ErrMalformedFieldName},
	{getRequest + "\xc4: b||", message.ErrMalformedFieldName},
	{getRequest + "A: b| c||", errFoldedFieldLine},
	{"GET / HTTP/1.1| Host: a||", errFoldedFieldLine},
	{getRequest + "A: b\rC: d||", message.ErrControlCharacter},
	{getRequest + "A: 0123456789\x7f0123456789||", message.ErrControlCharacter},
	{getRequest + "A: b\nC: d||", errInvalidLineEnding},
	{getRequest + "\n", errInvalidLineEnding},
	{getRequest + strings.Repeat("a:|", message.MaxFields) + "|", message.ErrTooManyFields},
	{getRequest + "Connection: " + strings.Repeat("a,", maxConnectionOptions+1) + "||", errTooManyConnectionOptions},
	{postRequest + "Content-Length: +1||a", message.ErrInvalidContentLength},
	{postRequest + "Content-Length: -1||", message.ErrInvalidContentLength},
	{postRequest + "Content-Length: 0x1||a", message.ErrInvalidContentLength},
	{postRequest + "Content-Length:||", message.ErrInvalidContentLength},
	{postRequest + "Content-Length: 1,||a", message.ErrInvalidContentLength},
	{postRequest + "Content-Length: 1|Content-Length: 2||ab", message.ErrInvalidContentLength},
	{postRequest + "Content-Length: 18446744073709551617||a", message.ErrInvalidContentLength},
	{postRequest + "Content-Length: 5|Transfer-Encoding: chunked||0||", errConflictingFraming},
	{postRequest + "Transfer-Encoding: identity||", errNotChunked},
	{postRequest + "Transfer-Encoding:||", errNotChunked},
	{postRequest + "Transfer-Encoding: chunked, gzip||", errNotChunked},
	{postRequest + "Transfer-Encoding: chunked|Transfer-Encoding: chunked||0||", errNotChunked},
	{postRequest + "Transfer-Encoding: chun\u212aed||0||", errNotChunked},
	{postRequest + "Transfer-Encoding: gzip, chunked||0||", errUnsupportedTransferCoding},
	{"POST / HTTP/1.0|Transfer-Encoding: chunked||0||", errTransferEncodingInHTTP10},
	{chunkedPostRequest + "|", errMalformedChunkSize},
	{chunkedPostRequest + "0x1|a|0||", errMalformedChunkSize},
	{chunkedPostRequest + "+1|a|0||", errMalformedChunkSize},
	{chunkedPostRequest + " 1|a|0||", errMalformedChunkSize},
	{chunkedPostRequest + "1 1|a|0||", errMalformedChunkSize},
	{chunkedPostRequest + "1_0|a|0||", errMalformedChunkSize},
	{chunkedPostRequest + "1\na|0||", errMalformedChunkSize},
	{chunkedPostRequest + "1;a\nb|a|0||", errMalformedChunkSize},
	{chunkedPostRequest + "1;" + strings.Repeat("a", maxChunkLineLength) + "|a|0||", errMalformedChunkSize},
	{chunkedPostRequest + "8000000000000000|", errMalformedChunkSize},
	{chunkedPostRequest + "1|ab|0||", errMissingChunkCRLF},
	{chunkedPostRequest + "1|a\n0||", errMissingChunkCRLF},
	{chunkedPostRequest + "0|\n", errInvalidLineEnding},
	{chunkedPostRequest + "0|GET / HTTP/1.1||", message.ErrMalformedFieldName},
	{getRequest, io.ErrUnexpectedEOF},
	{postRequest + "Content-Length: 2||a", io.ErrUnexpectedEOF},
	{chunkedPostRequest + "1|a|0|", io.ErrUnexpectedEOF},
}

func TestRequest_ValidInputIsForwarded(t *testing.T) {
	const next = "GET /next HTTP/1.1\r\n"
	for _, c := range validRequests {
		if c.expected == "" {
			c.expected = c.input
		}
		for _, readSize := range readSizes {
			actual, rest, err := forwardRequest(expandCRLF(c.input)+next, readSize)
			if err != nil || mergeChunks(actual) != expandCRLF(c.expected) || rest != next {
				t.Errorf("%s, %d bytes at a time: forwarded %.200q with remainder %q (%v), expected %.200q", c.name, readSize, actual, rest, err, expandCRLF(c.expected))
			}
		}
	}
}

func TestRequest_AmbiguousInputIsRejected(t *testing.T) {
	for _, c := range invalidRequests {
		for _, readSize := range readSizes {
			_, _, err := forwardRequest(expandCRLF(c.input), readSize)
			// A head that arrives in small reads is parsed again only when its empty line arrives.
			isHeadIncomplete := readSize < len(c.input) && !strings.Contains(c.input, "||") && errors.Is(err, io.ErrUnexpectedEOF)
			if !errors.Is(err, c.expected) && !isHeadIncomplete {
				t.Errorf("%.80q, %d bytes at a time: the error is %v, expected %v", c.input, readSize, err, c.expected)
			}
		}
	}
}

func TestRequest_HeadAndTrailerSizeLimit(t *testing.T) {
	for _, c := range []struct{ before, section string }{{"", expandCRLF(getRequest)}, {expandCRLF(chunkedPostRequest + "0|"), ""}} {
		padding := strings.Repeat("x", testHeadLimit-len(c.section)-len(expandCRLF("A: ||")))
		for _, readSize := range readSizes {
			if _, _, err := forwardRequest(c.before+c.section+expandCRLF("A: "+padding+"||"), readSize); err != nil {
				t.Errorf("at the limit: %v", err)
			}
			_, _, err := forwardRequest(c.before+c.section+expandCRLF("A: x"+padding+"||"), readSize)
			if statusErr, ok := errors.AsType[*message.Error](err); !ok || statusErr.Status != 431 {
				t.Errorf("one byte past the limit: the error is %v, expected status 431", err)
			}
		}
	}
}
