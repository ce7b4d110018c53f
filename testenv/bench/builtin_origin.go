package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
)

// builtinOrigins run in this process. They serve the streams, which nginx cannot serve, and the
// workloads in which nginx would limit the rate or add latency by competing with the clients for a core.
type builtinOrigins struct{ http1, grpc net.Listener }

const eventStreamPath = "/events"

var (
	smallResponse = fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n"+
		"Content-Type: text/html\r\nContent-Length: %d\r\n\r\n%s", kib, strings.Repeat("x", kib))
	// eventStreamStart has one event. The stream then stays open until the proxy closes the connection.
	eventStreamStart = []byte("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\nc\r\ndata: open\n\n\r\n")
)

func (o *builtinOrigins) start(ctx context.Context) (err error) {
	config := net.ListenConfig{KeepAlive: -1}
	if o.http1, err = config.Listen(ctx, "tcp", "127.0.0.1:0"); err != nil {
		return err
	}
	if o.grpc, err = config.Listen(ctx, "tcp", "127.0.0.1:0"); err != nil {
		o.http1.Close()
		return err
	}
	go acceptConns(o.http1, serveHTTP1)
	go acceptConns(o.grpc, serveGRPC)
	return nil
}

func (o *builtinOrigins) stop() {
	o.http1.Close()
	o.grpc.Close()
}

func (o *builtinOrigins) getPort(w workload) int {
	listener := o.http1
	if w.GRPC {
		listener = o.grpc
	}
	return listener.Addr().(*net.TCPAddr).Port
}

// acceptConns reports no errors, because the clients detect a failure of the origin.
func acceptConns(listener net.Listener, serve func(rawConn) error) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		if raw, err := newRawConn(conn); err == nil {
			go func() {
				defer raw.Close()
				_ = serve(raw)
			}()
		}
	}
}

// serveHTTP1 serves requests that have no body.
func serveHTTP1(conn rawConn) error {
	conn.io.defersWrites = true
	reader := bufio.NewReader(conn)
	for {
		requestLine, err := reader.ReadSlice('\n')
		if err != nil {
			return err
		}
		output := smallResponse
		if bytes.HasPrefix(requestLine, []byte("GET "+eventStreamPath+" ")) {
			output = eventStreamStart
		}
		var webSocketKey string
		err = readFields(reader, func(name, value []byte) {
			if equalsFold(name, "sec-websocket-key") {
				webSocketKey = string(value)
			}
		})
		if err != nil {
			return err
		}
		if webSocketKey != "" {
			return echoWebSocket(reader, conn, webSocketKey)
		}
		if _, err := conn.Write(output); err != nil {
			return err
		}
	}
}
