package config

import (
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// Fleet configures the group of gateways that share operations and certificates through etcd.
type Fleet struct {
	Etcd   []string // URLs, all http or all https; empty means no fleet
	Name   string
	Member string        // this gateway's name in the fleet
	Lease  time.Duration // the TTL of the etcd lease; a member whose lease expires is unresponsive

	TLS            UpstreamTLS
	User, Password string // empty means no authentication
}

// IsEnabled reports whether the gateway is in a fleet.
func (f Fleet) IsEnabled() bool { return len(f.Etcd) > 0 }

const defaultLeaseTTL = 10 * time.Second

func (d *decoder) newFleetSchema(f *Fleet) valueDecoder {
	return mappingSchema{
		{"etcd", bindList(&f.Etcd, parseEtcdURL)},
		{"name", bindScalar(&f.Name, parseFleetName)},
		{"member", bindScalar(&f.Member, parseFleetName)},
		{"lease", bindScalar(&f.Lease, parseLeaseTTL)},
		{"tls", d.newUpstreamTLSSchema(&f.TLS)},
		{"user", bindScalar(&f.User, parseNonEmpty)},
		{"password", bindScalar(&f.Password, parseNonEmpty)},
	}
}

// checkFleet validates the fleet section and applies its defaults, if the file has that section.
func (d *decoder) checkFleet(f *Fleet) {
	if !d.hasKey("fleet") {
		return
	}
	if f.Lease == 0 {
		f.Lease = defaultLeaseTTL
	}
	if f.Member == "" {
		host, _ := os.Hostname() // if this fails, fleet.member is reported as missing
		f.Member, _ = parseFleetName(host)
	}
	d.requireKey(f.IsEnabled(), "fleet.etcd", `list its URLs, such as "https://etcd.internal:2379"`)
	d.requireKey(f.Name != "", "fleet.name", `use the same name on all members, such as "edge"`)
	d.requireKey(f.Member != "", "fleet.member", "the host name is not a valid member name, so set one")
	d.requireKey(f.User != "" || f.Password == "", "fleet.user", "fleet.password needs a user")
	d.requireKey(f.Password != "" || f.User == "", "fleet.password", `set it, such as "${ETCD_PASSWORD}"`)
	if f.TLS.Client != (KeyPair{}) {
		d.requireKeyPair(f.TLS.Client, "fleet.tls")
	}
	isHTTPS := func(endpoint string) bool { return strings.HasPrefix(endpoint, "https:") }
	isHTTP := func(endpoint string) bool { return !isHTTPS(endpoint) }
	if slices.ContainsFunc(f.Etcd, isHTTP) && (d.hasKey("fleet.tls") || slices.ContainsFunc(f.Etcd, isHTTPS)) {
		d.addErrorAt("fleet.etcd", "has an http URL, but the other URLs or fleet.tls require TLS; use https for every URL")
	}
}

func parseEtcdURL(text string) (string, error) {
	u, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Port() == "" || u.String() != u.Scheme+"://"+u.Host {
		return "", errors.New(`must consist of a scheme, a host and a port, such as "https://etcd.internal:2379"`)
	}
	return u.String(), nil
}

// parseFleetName validates a fleet or member name. Both are used unescaped in etcd keys.
func parseFleetName(text string) (string, error) {
	if !namePattern.MatchString(text) {
		return "", errors.New(`is not a valid name; use letters, digits, "_", "-" and "."`)
	}
	return text, nil
}

func parseLeaseTTL(text string) (time.Duration, error) {
	lease, err := parseDuration(text)
	if err == nil && (lease < 2*time.Second || lease%time.Second != 0) {
		err = errors.New(`must be whole seconds, and at least "2s"`)
	}
	return lease, err
}
