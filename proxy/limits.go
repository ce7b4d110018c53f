package proxy

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/ebbgate/ebbgate/proxy/clientlimit"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

var errBodyTooLarge = &message.Error{Status: http.StatusRequestEntityTooLarge, Text: "the request body is larger than max_body"}

// requestLimits is one request's state in the rate, connection and body limits.
type requestLimits struct {
	retryAfter  time.Duration            // set if a rate limit rejected the request
	connLimiter *clientlimit.ConnLimiter // nil unless the request holds a slot in it
	body        limitedBody
}

// checkRate takes a token for client from limiter, which may be nil.
func (l *requestLimits) checkRate(limiter *clientlimit.RateLimiter, client netip.Addr, waiter *socket.Waiter) *failure {
	if limiter == nil {
		return nil
	}
	if l.retryAfter = limiter.TakeToken(client, waiter.Now()); l.retryAfter > 0 {
		return failRateLimit
	}
	return nil
}

// acquireConnSlot counts a request from a trusted proxy as one connection of client, because the
// gateway cannot see the client's real connections. Other requests are not counted. It returns false
// if the client is at its limit. limiter may be nil.
func (l *requestLimits) acquireConnSlot(limiter *clientlimit.ConnLimiter, client netip.Addr, p *peer, waiter *socket.Waiter) bool {
	if limiter == nil || client == p.Addr {
		return true
	}
	if !waitForConnSlot(limiter, client, waiter) {
		return false
	}
	l.connLimiter = limiter
	return true
}

const (
	// maxReportDelay is how long an older generation may take to report that a connection has closed.
	maxReportDelay     = 100 * time.Millisecond
	reportPollInterval = 2 * time.Millisecond
)

// waitForConnSlot acquires a slot for client, and reports whether it succeeded. It waits only if the
// client's count includes connections in an older generation, because some of them may have closed.
func waitForConnSlot(limiter *clientlimit.ConnLimiter, client netip.Addr, waiter *socket.Waiter) bool {
	for deadline := waiter.Now().Add(maxReportDelay); ; waiter.Wait(waiter.Now().Add(reportPollInterval)) {
		if limiter.Acquire(client) {
			return true
		}
		if !limiter.HasOlderConns(client) || !waiter.Now().Before(deadline) {
			return limiter.Acquire(client) // a report may have arrived since the first call
		}
	}
}

// releaseConnSlot releases the slot that acquireConnSlot acquired, if any.
func (l *requestLimits) releaseConnSlot(client netip.Addr) {
	if l.connLimiter != nil {
		l.connLimiter.Release(client)
	}
}

func (l *requestLimits) export() handover.RequestLimits {
	return handover.RequestLimits{HasBodyLimit: l.body.Source != nil, BodyBytesLeft: l.body.remainingBytes}
}

// adoptConnSlot replaces acquireConnSlot for an imported request. The request counts toward the
// connection limit even if client is at that limit.
func (l *requestLimits) adoptConnSlot(client netip.Addr, p *peer) {
	if limiter := p.listener.server.connLimiter; limiter != nil && client != p.Addr {
		limiter.Adopt(client)
		l.connLimiter = limiter
	}
}

// restoreBodyLimit replaces limitBody for an imported request.
func (l *requestLimits) restoreBodyLimit(state handover.RequestLimits, body message.Source) message.Source {
	if !state.HasBodyLimit {
		return body
	}
	l.body = limitedBody{body, state.BodyBytesLeft}
	return &l.body
}

// limitBody enforces maxBytes on a body of unknown length. A maxBytes of 0 means no limit. checkAll
// has already checked a known length.
func (l *requestLimits) limitBody(body message.Source, length, maxBytes int64) message.Source {
	if maxBytes == 0 || length != message.UnknownLength {
		return body
	}
	l.body = limitedBody{body, maxBytes}
	return &l.body
}

// limitedBody returns errBodyTooLarge instead of the chunk that exceeds the limit,
// so the upstream sees a truncated request.
type limitedBody struct {
	message.Source
	remainingBytes int64
}

// Next implements message.Source.
func (b *limitedBody) Next() ([]byte, error) {
	chunk, err := b.Source.Next()
	if b.remainingBytes -= int64(len(chunk)); b.remainingBytes < 0 {
		return nil, errBodyTooLarge
	}
	return chunk, err
}

// checkAll applies the route's allow and deny lists, its rate limit, the
// connection limit and max_body, in that order.
func (l *requestLimits) checkAll(r *compiledRoute, m *messages, p *peer, waiter *socket.Waiter) *failure {
	client := m.record.Client
	if !r.ipFilter.Allows(client) {
		return failRouteDenied
	}
	if f := l.checkRate(r.rateLimiter, client, waiter); f != nil {
		return f
	}
	if !l.acquireConnSlot(p.listener.server.connLimiter, client, p, waiter) {
		return failConnLimit
	}
	if r.maxBody > 0 && m.request.Length > r.maxBody {
		return newRequestFailure(errBodyTooLarge)
	}
	return nil
}
