package proxy

import (
	"net/http"

	"github.com/ebbgate/ebbgate/proxy/edgetls"
)

// serveACMEChallenge responds to a pending HTTP-01 challenge (RFC 8555 §8.3), and reports whether it did.
func (r *responder) serveACMEChallenge(tlsManager *edgetls.Manager) bool {
	if string(r.request.Method) != http.MethodGet {
		return false
	}
	body := tlsManager.GetChallengeResponse(r.request.Host, r.request.Target, r.waiter)
	if body == nil {
		return false
	}
	r.sendPage(http.StatusOK, "application/octet-stream", body)
	return true
}

// redirectToHTTPS redirects a plaintext request to a TLS listener, and reports
// whether it did. Status 308 preserves the method and the body. A request that a
// trusted proxy received over TLS is not redirected, because that would loop.
func (r *responder) redirectToHTTPS(p *peer, router *router) bool {
	if p.tls != nil || r.rewriter.IsHTTPS() || string(r.request.Target) == "*" {
		return false
	}
	origin := router.findRedirectOrigin(p.listener.routeTable, r.request.Host, r.request.Target)
	if origin == "" {
		return false
	}
	r.sendRedirect(http.StatusPermanentRedirect, append([]byte(origin), r.request.Target...))
	return true
}
