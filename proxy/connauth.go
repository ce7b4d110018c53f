package proxy

import (
	"bytes"
	"net/http"
	"net/netip"
	"time"

	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// connAuth is an exchange's state for NTLM and Negotiate (RFC 4559). These schemes authenticate a
// connection, so the upstream attributes every later request on that connection to the same user. The
// upstream connection is therefore pinned: it is reserved for one client connection.
type connAuth struct {
	peer  *peer
	query pinQuery

	// These fields apply to the current attempt.
	isPrivate     bool // the upstream connection must not return to the pool
	isInHandshake bool // the response is a challenge whose reply must use the same connection
}

// begin makes lease prefer the upstream on which the client has authenticated, if any. requestKinds
// holds the kinds of fields that the client sent.
func (a *connAuth) begin(p *peer, route *compiledRoute, m *messages, requestKinds message.Kinds, lease *upstream.Lease) {
	a.peer, a.query.pool, a.query.client = p, route.pool, m.record.Client
	// Forwarding headers are honored here even from an untrusted peer, because forging them only
	// causes extra handshakes for that peer.
	a.query.isViaProxy = p.IsTrusted || requestKinds&(message.ForwardingHeaders|1<<message.Via) != 0
	if requestKinds.Has(message.Authorization) || route.requestRules != nil { // a rule may have added the header
		a.query.hasCredentials, _ = parseConnAuth(m.request.Fields, message.Authorization)
	}
	if pinnedConns := p.pinnedConns.Load(); pinnedConns != nil {
		if u := pinnedConns.findUpstream(a.query); u != nil {
			lease.PreferUpstream(u)
		}
	}
}

func (a *connAuth) export() handover.ConnAuth {
	return handover.ConnAuth{HasCredentials: a.query.hasCredentials, IsViaProxy: a.query.isViaProxy, IsPrivate: a.isPrivate, IsInHandshake: a.isInHandshake}
}

// restore replaces begin for an imported exchange. Call it after lease has been adopted.
func (a *connAuth) restore(state handover.ConnAuth, p *peer, lease *upstream.Lease, client netip.Addr) {
	query := pinQuery{pinKey{upstream.GetRetryPool(lease), client}, state.HasCredentials, state.IsViaProxy}
	*a = connAuth{peer: p, query: query, isPrivate: state.IsPrivate, isInHandshake: state.IsInHandshake}
}

// beginAttempt resets the state of the previous attempt. It returns a stream on
// the client's pinned connection to the leased upstream, or nil.
func (a *connAuth) beginAttempt(lease *upstream.Lease, waiter *socket.Waiter) upstreamconn.Stream {
	a.isPrivate, a.isInHandshake = a.query.hasCredentials, false
	pinnedConns := a.peer.pinnedConns.Load()
	if pinnedConns == nil {
		return nil
	}
	pinned := pinnedConns.takeConn(a.query, lease.Upstream())
	if pinned == nil {
		return nil
	}
	stream := pinned.Reuse(lease, waiter)
	a.isPrivate = a.isPrivate || stream != nil
	return stream
}

// recordResponse updates the state from the final response head on stream.
func (a *connAuth) recordResponse(stream upstreamconn.Stream, resp *message.Response, client message.Client) {
	if !upstreamconn.CanPin(stream) {
		return
	}
	isChallenge, hasToken := parseConnAuth(resp.Fields, message.WWWAuthenticate)
	a.isPrivate = a.isPrivate || isChallenge
	a.isInHandshake = hasToken && a.query.hasCredentials && resp.Status == http.StatusUnauthorized
	if a.isInHandshake {
		requireKeepAlive(client)
	}
}

// shouldPin reports whether to reserve the connection of stream for this client. If the client is
// behind a proxy, other users may share its connection, so the reservation lasts only until the
// handshake ends.
func (a *connAuth) shouldPin(stream upstreamconn.Stream) bool {
	return a.isPrivate && upstreamconn.CanPin(stream) && (a.isInHandshake || !a.query.isViaProxy)
}

// finishPrivateConn finishes stream, and pins or closes its connection.
func (a *connAuth) finishPrivateConn(stream upstreamconn.Stream, lease *upstream.Lease, now time.Time) {
	if !a.shouldPin(stream) {
		if idle, _ := stream.Finish(false); idle != nil {
			idle.Close()
		}
		return
	}
	if pinned := upstreamconn.FinishAndPin(stream, lease, now); pinned != nil {
		a.peer.getOrCreatePinnedConns().add(pinnedConn{a.query.pinKey, pinned, a.isInHandshake})
	}
}

// parseConnAuth reports whether a field of the given kind names a scheme that
// authenticates connections, and whether a token follows that name.
func parseConnAuth(fields message.Fields, kind message.Kind) (hasScheme, hasToken bool) {
	for i := range fields {
		if fields[i].Kind != kind {
			continue
		}
		for element := range message.SplitList(fields[i].Value) {
			scheme := element[:message.ScanToken(element)]
			token := message.TrimSpace(element[len(scheme):])
			if isConnAuthScheme(scheme) && !bytes.HasPrefix(token, []byte("=")) {
				hasScheme, hasToken = true, hasToken || len(token) > 0
			}
		}
	}
	return hasScheme, hasToken
}

// isConnAuthScheme reports whether scheme authenticates a connection. Kerberos and Nego2 are other
// names under which Windows offers Negotiate's mechanisms.
func isConnAuthScheme(scheme []byte) bool {
	return message.EqualFold(scheme, "NTLM") || message.EqualFold(scheme, "Negotiate") ||
		message.EqualFold(scheme, "Kerberos") || message.EqualFold(scheme, "Nego2")
}
