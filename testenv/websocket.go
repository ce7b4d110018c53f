package testenv

import (
	"context"
	"crypto/tls"
	"net/http"
	"testing"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
)

// WebSocket is a connection through the gateway to a sample upstream, which echoes each message.
type WebSocket struct {
	Conn *websocket.Conn
	t    testing.TB
}

// DialWebSocket opens a WebSocket to that path.
func (g *Gateway) DialWebSocket(path string) *WebSocket {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	conn, err := loadgen.DialWebSocket(ctx, g.Addr, "app", path)
	failOnError(g.t, err)
	g.t.Cleanup(func() { conn.CloseNow() })
	return &WebSocket{conn, g.t}
}

// DialWebSocketTLS opens a WebSocket to that path, at a listener with TLS.
func DialWebSocketTLS(t testing.TB, addr, path string, config *tls.Config) *WebSocket {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	conn, _, err := websocket.Dial(ctx, "wss://"+addr+path, &websocket.DialOptions{
		Host:       "app",
		HTTPClient: &http.Client{Transport: &http.Transport{TLSClientConfig: config}},
	})
	failOnError(t, err)
	t.Cleanup(func() { conn.CloseNow() })
	return &WebSocket{conn, t}
}

// ExpectEcho sends message and expects to receive it back.
func (w *WebSocket) ExpectEcho(message string) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	failOnError(w.t, loadgen.CheckEcho(ctx, w.Conn, message))
}

// ExpectClose waits for a Close frame with that code, and responds to it.
func (w *WebSocket) ExpectClose(code websocket.StatusCode) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	if _, message, err := w.Conn.Read(ctx); websocket.CloseStatus(err) != code {
		w.t.Fatalf("expected Close %d; received %.80q (error: %v)", code, message, err)
	}
}
