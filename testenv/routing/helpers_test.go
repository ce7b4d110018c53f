// Package routing_test tests on the real binary that a route's access rules apply on every listener
// and to every variant of its host and path.
package routing_test

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/textproto"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// requestBody is sent with every request, so that max_body can reject any of them.
const requestBody = "ab"

// startEchoUpstream starts a server that responds with the Host and target that it
// received. Unlike net/http, it accepts any target.
func startEchoUpstream(t *testing.T) (addr string) {
	addr = testenv.ReserveAddr(t)
	listener, err := net.Listen("tcp", addr)
	expect.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go echoRequests(conn)
		}
	}()
	return addr
}

func echoRequests(conn net.Conn) {
	defer conn.Close()
	reader := textproto.NewReader(bufio.NewReader(conn))
	for {
		line, _ := reader.ReadLine() // after an error, ReadMIMEHeader fails too
		header, err := reader.ReadMIMEHeader()
		if err != nil {
			return
		}
		length, _ := strconv.Atoi(header.Get("Content-Length"))
		if _, err := reader.R.Discard(length); err != nil {
			return
		}
		body := header.Get("Host") + " " + strings.Split(line, " ")[1]
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	}
}

// A sender sends one POST, and specifies its host in one of the ways that HTTP allows. The status is
// zero if the stream was reset.
type sender func(t *testing.T, addr, host, target string) (status int, body string)

func sendOriginForm(t *testing.T, addr, host, target string) (int, string) {
	client := testenv.Dial(t, addr)
	defer client.Reset()
	client.Send(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", target, host, len(requestBody), requestBody))
	response := client.ReadResponse()
	return response.Status, response.Body
}

func sendAbsoluteForm(t *testing.T, addr, host, target string) (int, string) {
	return sendOriginForm(t, addr, publicHost, "http://"+host+target)
}

func sendConflictingAbsoluteForm(t *testing.T, addr, host, target string) (int, string) {
	return sendOriginForm(t, addr, host, "http://"+publicHost+target)
}

func sendHTTP2(t *testing.T, addr, host, target string) (int, string) {
	return sendHTTP2Fields(t, addr, ":path", target, ":authority", host)
}

func sendHTTP2Host(t *testing.T, addr, host, target string) (int, string) {
	return sendHTTP2Fields(t, addr, ":path", target, "host", host)
}

func sendConflictingHTTP2(t *testing.T, addr, host, target string) (int, string) {
	return sendHTTP2Fields(t, addr, ":path", target, ":authority", publicHost, "host", host)
}

func sendHTTP2Fields(t *testing.T, addr string, namesAndValues ...string) (status int, body string) {
	var block, frames bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	fields := append(append([]string{":method", "POST", ":scheme", "http"}, namesAndValues...), "content-length", strconv.Itoa(len(requestBody)))
	for i := 0; i < len(fields); i += 2 {
		expect.NoError(t, encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]}))
	}
	client := testenv.Dial(t, addr)
	defer client.Reset()
	framer := http2.NewFramer(&frames, client.Conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	expect.NoError(t, framer.WriteSettings())
	expect.NoError(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true}))
	expect.NoError(t, framer.WriteData(1, true, []byte(requestBody)))
	client.Send(http2.ClientPreface + frames.String())
	expect.NoError(t, client.Conn.SetReadDeadline(time.Now().Add(testenv.DefaultTimeout)))
	return readHTTP2Response(t, framer)
}

func readHTTP2Response(t *testing.T, framer *http2.Framer) (status int, body string) {
	for {
		frame, err := framer.ReadFrame()
		expect.NoError(t, err)
		switch frame := frame.(type) {
		case *http2.RSTStreamFrame:
			return status, body
		case *http2.MetaHeadersFrame:
			status, _ = strconv.Atoi(frame.PseudoValue("status"))
		case *http2.DataFrame:
			body += string(frame.Data())
		}
		if header := frame.Header(); header.StreamID == 1 && header.Flags.Has(http2.FlagDataEndStream) {
			return status, body
		}
	}
}

// statusCase is a request and the status that it must get.
type statusCase struct {
	host, target string
	expected     int
}

func expectStatuses(t *testing.T, addr string, cases []statusCase) {
	t.Helper()
	for _, c := range cases {
		if status, body := sendOriginForm(t, addr, c.host, c.target); status != c.expected {
			t.Errorf("Host %s, target %.100s: got %d %.100q, expected %d", c.host, c.target, status, body, c.expected)
		}
	}
}
