package main

import (
	"context"
	"fmt"
	"net/http"
)

// A client performs one exchange of the workload at a time, and checks each response.
type client struct {
	exchange func() error
	close    func() error // closes the connection, which its streams share
}

// clientPool is a set of clients whose connections have each completed one exchange.
type clientPool []client

// connectAll opens n connections, which are usable until ctx ends. The caller must call closeAll, even
// after an error.
func connectAll(ctx context.Context, s *server, w workload, n int) (c clientPool, err error) {
	dial := w.newDialer(s)
	for i := range n {
		clients, err := dial(ctx)
		if c = append(c, clients...); err == nil {
			err = clients[0].exchange()
		}
		if err != nil {
			return c, fmt.Errorf("connection %d: %w", i+1, err)
		}
	}
	return c, nil
}

// A dialer opens a connection, and returns a client for each of its streams.
type dialer func(context.Context) ([]client, error)

func (w workload) newDialer(s *server) dialer {
	switch {
	case w.HasOneStream:
		return newGRPCDialer(s)
	case w.HasEventStream:
		return newEventStreamDialer(s, w)
	case w.HTTP2:
		return newHTTP2Dialer(s, w)
	case w.Echo:
		return newWebSocketDialer(s, w)
	}
	return newHTTP1Dialer(s, w)
}

// checkAll fails if the proxy has closed any of the connections.
func (c clientPool) checkAll() error {
	for i, client := range c {
		if err := client.exchange(); err != nil {
			return fmt.Errorf("connection %d was not kept: %w", i+1, err)
		}
	}
	return nil
}

// startExchanges starts one exchange on each client, and passes any error to handleError.
func (c clientPool) startExchanges(handleError func(error)) {
	for _, client := range c {
		go func() {
			if err := client.exchange(); err != nil {
				handleError(err)
			}
		}()
	}
}

func (c clientPool) closeAll() {
	for _, client := range c {
		_ = client.close() // fails if another stream has already closed the connection
	}
}

// getIdleWorkloads returns a small GET for b.ConnCount clients, in plaintext and over TLS.
func (b *bench) getIdleWorkloads() []workload {
	plain := workload{name: "HTTP/1.1", Method: http.MethodGet, Path: "/small", ResponseSize: kib, Clients: b.ConnCount}
	secure := plain
	secure.name, secure.TLS = "HTTP/1.1 over TLS", true
	return []workload{plain, secure}
}
