package main

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/coder/websocket"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestReadResponse_ConsumesExactlyOneResponse(t *testing.T) {
	for text, expected := range map[string]response{
		"HTTP/1.1 200 OK\r\ncontent-LENGTH: 3\r\n\r\nabc":                                                             {status: 200, bodySize: 3},
		"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Length: 0\r\n\r\n":                                  {status: 502, closesConn: true},
		"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nA: b\r\n\r\n": {status: 200, bodySize: 2, isCompressed: true},
	} {
		reader := bufio.NewReader(iotest.OneByteReader(strings.NewReader(text + "next")))
		actual, err := readResponse(reader)
		if rest, _ := io.ReadAll(reader); err != nil || actual != expected || string(rest) != "next" {
			t.Errorf("%q: got %+v, %v with %q unread, expected %+v", text, actual, err, rest, expected)
		}
		if _, err := readResponse(bufio.NewReader(strings.NewReader(text[:len(text)-1]))); err == nil {
			t.Errorf("%q: got no error without the last byte", text)
		}
	}
}

func TestCheckResponse_RejectsIncompleteWork(t *testing.T) {
	plain, compressed, call := workload{ResponseSize: kib}, workload{ResponseSize: kib, Compresses: true}, workload{ResponseSize: kib, GRPC: true}
	for _, c := range []struct {
		workload workload
		response response
		isValid  bool
	}{
		{plain, response{status: 200, bodySize: kib}, true},
		{plain, response{status: 302, bodySize: kib}, false},
		{plain, response{status: 200, bodySize: 1}, false},
		{plain, response{status: 200, bodySize: kib, closesConn: true}, false},
		{compressed, response{status: 200, bodySize: 100, isCompressed: true}, true},
		{compressed, response{status: 200, bodySize: 100}, false},
		{compressed, response{status: 200, bodySize: kib, isCompressed: true}, false},
		{call, response{status: 200, bodySize: kib, grpcStatus: "0"}, true},
		{call, response{status: 200, bodySize: kib}, false},
	} {
		if err := c.workload.checkResponse(c.response); (err == nil) != c.isValid {
			t.Errorf("%+v: got %v, expected isValid=%t", c.response, err, c.isValid)
		}
	}
}

func startBuiltinOrigins(t *testing.T) *builtinOrigins {
	requireLinux(t)
	var origins builtinOrigins
	if err := origins.start(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(origins.stop)
	return &origins
}

func TestGRPCOrigin_ServesRealClient(t *testing.T) {
	conn, err := grpc.NewClient("passthrough:///"+startBuiltinOrigins(t).grpc.Addr().String(),
		grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for i := range 2 * initialWindow / kib {
		sent, received := wrapperspb.Bytes(bytes.Repeat([]byte{byte(i)}, kib)), new(wrapperspb.BytesValue)
		if err := conn.Invoke(t.Context(), "/bench.Echo/Call", sent, received); err != nil || !bytes.Equal(received.Value, sent.Value) {
			t.Fatalf("call %d: got %d bytes and %v", i, len(received.Value), err)
		}
	}
}

func TestGRPCOrigin_WaitsForCompleteMessageAndWindow(t *testing.T) {
	var output bytes.Buffer
	o, s := &grpcOrigin{http2Conn: newHTTP2Conn(&output, "")}, &http2Stream{id: 1}
	o.streams[s.id], o.streamWindow = s, kib-1
	expectFrames := func(expected string) {
		t.Helper()
		var actual []string
		framer := http2.NewFramer(nil, &output)
		for err := o.flush(); err == nil; {
			var frame http2.Frame
			if frame, err = framer.ReadFrame(); err == nil {
				actual = append(actual, frame.Header().Type.String())
			}
		}
		if strings.Join(actual, " ") != expected {
			t.Errorf("got the frames %v, expected %q", actual, expected)
		}
	}
	message := buildGRPCMessage(kib)
	o.echoMessages(s, message[:kib-1], false)
	expectFrames("SETTINGS WINDOW_UPDATE")
	o.echoMessages(s, message[kib-1:], true)
	expectFrames("HEADERS")
	s.windows.sendable++
	o.resumeBlocked()
	expectFrames("DATA HEADERS")
}

func TestWebSocketOrigin_ServesRealClient(t *testing.T) {
	conn, _, err := websocket.Dial(t.Context(), "ws://"+startBuiltinOrigins(t).http1.Addr().String()+"/echo", nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.CloseNow()
	sent := bytes.Repeat([]byte("ab"), echoSize/2)
	if err := conn.Write(t.Context(), websocket.MessageBinary, sent); err != nil {
		t.Fatal(err)
	}
	if _, received, err := conn.Read(t.Context()); err != nil || !bytes.Equal(received, sent) {
		t.Errorf("got %q, %v", received, err)
	}
}
