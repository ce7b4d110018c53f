package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// checkTLS applies the TLS defaults that depend on other sections, and validates the TLS settings
// against those sections.
func (d *decoder) checkTLS(c *Config) {
	for i, l := range c.Listeners {
		key := formatItemKey("listeners", i)
		if l.TLS == nil || d.hasError(key) {
			continue
		}
		_, port := l.SplitAddress()
		l.TLS.RedirectPort = cmp.Or(l.TLS.RedirectPort, port)
		l.TLS.Redirect = l.TLS.Redirect && l.Pool == "" && l.TLS.RedirectPort != 0
		if l.TLS.ACME == nil {
			continue
		}
		if port == 0 {
			d.addErrorAt(key+".address", `needs a fixed port for the CA to reach, such as ":443"`)
		}
		d.resolveACMEHosts(&l, c.Routes, key+".tls.acme.hosts")
	}
	for _, p := range c.Pools {
		key := "pools." + p.Name + ".tls"
		if p.TLS.Client != (KeyPair{}) && !d.hasError("pool_defaults.tls") {
			d.requireKeyPair(p.TLS.Client, key)
		}
	}
}

func (d *decoder) resolveACMEHosts(l *Listener, routes []Route, key string) {
	listenerTLS, acme := l.TLS, l.TLS.ACME
	if len(acme.Hosts) > 0 {
		for i, host := range acme.Hosts {
			if reason := acme.describeUnsupportedHost(host); reason != "" {
				d.addErrorAt(formatItemKey(key, i), fmt.Sprintf("%q %s; remove it", cmp.Or(host, "*"), reason))
			}
		}
		return
	}
	isSelected := map[string]bool{}
	for i, r := range routes {
		switch reason := acme.describeUnsupportedHost(r.Host); {
		case r.Host == "" || isSelected[r.Host] || !r.UsesListener(l):
		case reason == "":
			acme.Hosts, isSelected[r.Host] = append(acme.Hosts, r.Host), true
		case len(listenerTLS.KeyPairs) == 0 && !listenerTLS.Local:
			d.addErrorAt(formatItemKey("routes", i)+".host", fmt.Sprintf(
				`%q %s; give the listener a "cert" and "key" for it as well, or list the names to order under %s`, r.Host, reason, key))
		}
	}
	d.requireKey(len(acme.Hosts) > 0 || d.hasError("routes"), key, "no route on this listener has a host to order a certificate for, so list the names here")
}

var privateNamePattern = regexp.MustCompile(`^[^.]*$|\.(localhost|local|internal|home\.arpa)$`)

// describeUnsupportedHost returns the reason why an ACME order for host cannot succeed, or "" if host
// is supported.
func (a *ACME) describeUnsupportedHost(host string) (reason string) {
	_, parseErr := netip.ParseAddr(host)
	switch {
	case host == "" || strings.HasPrefix(host, "*"):
		return "is a wildcard, which ACME certifies only by a DNS challenge"
	case parseErr == nil:
		return "is an IP address, and certificates are ordered only for names"
	case a.CA == LetsEncrypt && privateNamePattern.MatchString(host):
		return "is not a public name, so Let's Encrypt will not certify it"
	}
	return ""
}
