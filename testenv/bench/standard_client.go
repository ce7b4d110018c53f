package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
)

// newEventStreamDialer returns a dialer of HTTP/2 connections that each have an open event stream. Its
// clients use net/http, because they need not be fast.
func newEventStreamDialer(s *server, w workload) dialer {
	return func(ctx context.Context) ([]client, error) {
		conn, err := newTransport(w).NewClientConn(ctx, w.Scheme(), s.addr)
		if err != nil {
			return nil, err
		}
		var hasEnded atomic.Bool
		exchange := func() error {
			if hasEnded.Load() {
				return errors.New("the event stream has ended")
			}
			return w.roundTrip(ctx, conn, s.getURL(w))
		}
		return []client{{exchange, conn.Close}}, openEventStream(ctx, conn, w.Scheme()+"://"+s.addr+eventStreamPath, &hasEnded)
	}
}

// openEventStream opens an event stream on conn, and sets hasEnded when it ends.
func openEventStream(ctx context.Context, conn *http.ClientConn, url string, hasEnded *atomic.Bool) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := conn.RoundTrip(request) //nolint:bodyclose // closing conn closes the body
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, response.Body)
		hasEnded.Store(true)
	}()
	return nil
}

// newTransport returns a transport that uses only the workload's HTTP version.
func newTransport(w workload) *http.Transport {
	transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: newClientTLSConfig()}
	transport.Protocols.SetHTTP1(!w.HTTP2)
	transport.Protocols.SetHTTP2(w.HTTP2)
	return transport
}

// roundTrip ignores whether the response closes the connection, which the reload suite counts separately.
func (w workload) roundTrip(ctx context.Context, conn http.RoundTripper, url string) error {
	request, err := http.NewRequestWithContext(ctx, w.Method, url, strings.NewReader(w.buildBody()))
	if err != nil {
		return err
	}
	received, err := conn.RoundTrip(request)
	if err != nil {
		return err
	}
	defer received.Body.Close()
	bodySize, err := io.Copy(io.Discard, received.Body)
	if err != nil {
		return err
	}
	return w.checkResponse(response{status: received.StatusCode, bodySize: int(bodySize)})
}
