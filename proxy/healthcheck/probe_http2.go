package healthcheck

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	"golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/upstream"
)

// probeHTTP2 performs a check on a connection that is ready for the HTTP/2 preface. The transport can
// use only conn, so it opens no connection that could outlast the check.
func probeHTTP2(ctx context.Context, conn net.Conn, check upstream.Check) error {
	transport := http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxResponseSize,
	}
	transport.Protocols.SetUnencryptedHTTP2(true) // conn already provides any TLS
	client, err := transport.NewClientConn(ctx, "http", "upstream:80")
	if err != nil {
		return err
	}
	defer client.Close()
	if check.GRPC {
		return probeGRPC(ctx, client, check)
	}
	request, err := newCheckRequest(ctx, check, http.MethodGet, check.Path, nil)
	if err != nil {
		return err
	}
	response, err := client.RoundTrip(request)
	if err == nil {
		return evaluateResponse(conn, response, check.Status)
	}
	reset, isReset := errors.AsType[http2.StreamError](err)
	if isReset && check.AllowsStreamReset && reset.Code != http2.ErrCodeRefusedStream && reset.Code != http2.ErrCodeHTTP11Required {
		return nil
	}
	return err
}

// isHTTP1Required reports whether err is a RST_STREAM or a GOAWAY with HTTP_1_1_REQUIRED. It matches
// the error text, because net/http exports no error type for GOAWAY.
func isHTTP1Required(err error) bool {
	return err != nil && strings.Contains(err.Error(), http2.ErrCodeHTTP11Required.String())
}
