package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/handover"
)

// This file checks imported connections and requests against this process's config.

// ErrRejectedByConfig means that this process's config would not have accepted an imported connection.
var ErrRejectedByConfig = errors.New("the new config rejects this connection")

var (
	errProtocolChanged = errors.New("the listener's protocol has changed")
	errRejectedEarlier = errors.New("the connection is closing because an earlier config rejected it")
)

// admitGroup checks each client of group against the config, and returns the listener of each client.
//
// If the config rejects every client, the result is ErrRejectedByConfig. If it rejects only some, the
// group must still move, so that the accepted clients are handed over. Each rejected client then gets
// a Shutdown: its exchanges continue, but it may start no request.
//
// If the routes deny an exchange, that exchange gets its own Shutdown. Its connection is not affected.
func admitGroup(s *Server, group *handover.Group, listeners []*listener) ([]*listener, error) {
	clientListeners := make([]*listener, len(group.Clients))
	var firstErr error
	rejectedCount := 0
	for index := range group.Clients {
		state := &group.Clients[index]
		l, err := findListener(s, listeners, state.Listener)
		if err == nil {
			err = l.checkImport(state)
		}
		// A lingering connection with no streams can send no request, so every config admits it.
		if clientListeners[index] = l; err != nil && (state.Linger == nil || len(state.Streams) > 0) {
			state.Shutdown, state.RefusesRequests = getOrBeginShutdown(state.Shutdown, s.cfg.Shutdown.Timeout), true
			firstErr = cmp.Or(firstErr, err)
			rejectedCount++
		}
		l.shutDownIfDenied(state.Exchange)
		for _, stream := range state.Streams {
			l.shutDownIfDenied(stream.Exchange)
		}
	}
	if rejectedCount == len(group.Clients) {
		return nil, fmt.Errorf("%w: %w", ErrRejectedByConfig, firstErr)
	}
	return clientListeners, nil
}

// findListener returns the listener on address. If there is none, it returns an error together with a
// listener that has no socket and no routes.
func findListener(s *Server, listeners []*listener, address string) (*listener, error) {
	if index := slices.IndexFunc(listeners, func(l *listener) bool { return l.cfg.Address == address }); index >= 0 {
		return listeners[index], nil
	}
	return &listener{server: s, cfg: &config.Listener{Address: address}}, fmt.Errorf("no listener on %s", address)
}

// checkImport returns an error if the listener would have refused the connection. It replaces
// state.ClientChain with the chain as verified by this listener.
func (l *listener) checkImport(state *handover.Client) (err error) {
	isTLS, isTCP := state.TLS != nil, state.TCP != nil
	if state.Opening != nil {
		isTLS, isTCP = state.Opening.IsTLS, state.Opening.IsTCP
	}
	switch {
	case state.Shutdown != nil:
		return errRejectedEarlier
	case isTLS != (l.cfg.TLS != nil) || isTCP != l.isTCP():
		return errProtocolChanged
	case state.IsAwaitingProxyHeader(): // the access lists apply to the address in that header
		if !l.expectsProxyHeader(state.Addr) {
			return errProtocolChanged
		}
	case !l.ipFilter.Allows(state.Addr):
		return errIPDenied
	case state.TLS != nil:
		state.ClientChain, err = l.server.options.TLS.GetListener(l.cfg.Address).VerifyClientChain(state.ClientChain)
	}
	return err
}

// shutDownIfDenied sets x.Shutdown if the listener's routes deny the request. x may be nil.
func (l *listener) shutDownIfDenied(x *handover.ExchangeState) {
	if x != nil && !l.server.router.allowsImportedExchange(l.routeTable, x) {
		x.Shutdown = getOrBeginShutdown(x.Shutdown, l.server.cfg.Shutdown.Timeout)
	}
}
