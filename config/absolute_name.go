package config

import (
	"net"
	"strings"
)

// IsAbsoluteName reports whether the host in text ends with a dot, which disables the resolver's
// search list (resolv.conf(5)). text is a host, or an address that [ParseAddress] accepts.
//
// The dot is not stored in an [Address], so that both spellings identify the same upstream.
func IsAbsoluteName(text string) bool {
	if _, authority, hasScheme := strings.Cut(text, "://"); hasScheme {
		text = strings.TrimSuffix(authority, "/")
	}
	if host, _, err := net.SplitHostPort(text); err == nil {
		text = host
	}
	return strings.HasSuffix(text, ".")
}

// FormatQueryName returns the name to pass to a resolver: host, with a trailing dot if isAbsolute is
// set.
func FormatQueryName(host string, isAbsolute bool) string {
	if isAbsolute {
		return host + "."
	}
	return host
}
