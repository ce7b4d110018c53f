package config

import "net/netip"

// NormalizeLoopback replaces the hosts 127.0.0.1, ::1, 0.0.0.0 and :: with localhost, because one
// server usually listens on both IP families.
func (a Address) NormalizeLoopback() Address {
	if ip, err := netip.ParseAddr(a.Host); err == nil {
		a.Host = ip.Unmap().String()
	}
	switch a.Host {
	case "127.0.0.1", "::1", "0.0.0.0", "::":
		a.Host = "localhost"
	}
	return a
}
