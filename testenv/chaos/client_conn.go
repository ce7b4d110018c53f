package main

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// clientConn connects a client to the gateway, and reconnects when necessary. It uses
// [http.ClientConn], because [http.Transport] and gRPC's client retry some requests, which would hide
// a lost request.
type clientConn struct {
	transport
	addr      string
	tlsConfig *tls.Config
	onClose   func(connClose) // called when the gateway ends a connection that the client would have reused

	mu      sync.Mutex
	current *connection
}

type connection struct {
	*http.ClientConn
	dialInterval    interval
	lastSuccessTime atomic.Pointer[time.Time] // the start time of the last successful request, or else of the dial
}

// connect returns the current connection or a new one. After an error, only the time fields of the
// returned connection are set.
func (client *clientConn) connect(ctx context.Context) (*connection, error) {
	client.mu.Lock()
	defer client.mu.Unlock()
	if client.current != nil {
		if !client.usesHTTP2 || client.current.Available() > 0 { // Available is 0 after GOAWAY
			return client.current, nil
		}
		client.reportClose(client.current, "GOAWAY, or a closed HTTP/2 connection")
		client.current = nil
	}
	c := &connection{dialInterval: interval{start: time.Now()}}
	c.lastSuccessTime.Store(&c.dialInterval.start)
	t := &http.Transport{TLSClientConfig: client.tlsConfig.Clone(), DisableCompression: true, Protocols: new(http.Protocols)}
	t.Protocols.SetHTTP1(!client.usesHTTP2)
	t.Protocols.SetHTTP2(client.usesHTTP2 && client.usesTLS())
	t.Protocols.SetUnencryptedHTTP2(client.usesHTTP2 && !client.usesTLS())
	if client.hasSmallWindow {
		t.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	}
	t.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		defer func() { c.dialInterval.end = time.Now() }()
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	var err error
	if c.ClientConn, err = t.NewClientConn(ctx, client.getScheme(), client.addr); err == nil {
		client.current = c
	}
	return c, err
}

// A connClose records that the gateway ended a connection at some time in the interval.
type connClose struct {
	interval
	cause string
}

func (client *clientConn) reportClose(c *connection, cause string) {
	client.onClose(connClose{intervalSince(*c.lastSuccessTime.Load()), cause})
}

func (client *clientConn) getScheme() string {
	if client.usesTLS() {
		return "https"
	}
	return "http"
}

// close closes an HTTP/1 connection. The gateway closes HTTP/2 connections.
func (client *clientConn) close() {
	client.mu.Lock()
	defer client.mu.Unlock()
	if !client.usesHTTP2 && client.current != nil {
		client.current.Close()
		client.current = nil
	}
}
