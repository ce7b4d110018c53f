package edgetls

import (
	"net"
	"net/url"
	"strconv"
	"strings"
)

// GetRedirectOrigin returns this listener's https origin for authority, or "" if the
// listener does not redirect or has no certificate for that host.
func (l *Listener) GetRedirectOrigin(authority []byte) string {
	if !l.cfg.TLS.Redirect {
		return ""
	}
	host := normalizeHost(authority)
	if !l.coversHost(host) {
		return ""
	}
	return "https://" + strings.TrimSuffix(net.JoinHostPort(host, strconv.Itoa(int(l.cfg.TLS.RedirectPort))), ":443")
}

// normalizeHost returns the host of a Host header in the form that certificates and the config use: in
// lower case, without a port or a trailing dot.
func normalizeHost(authority []byte) string {
	u := url.URL{Host: string(authority)}
	return strings.ToLower(strings.TrimSuffix(u.Hostname(), "."))
}
