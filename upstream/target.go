package upstream

import (
	"slices"
	"strings"

	"github.com/ebbgate/ebbgate/config"
)

// Target selects the upstreams of a drain. It is a TCP address, a Unix socket, or all ports of a host
// if Port is zero. A host name covers every address that it resolves to, now or later. A Target has no
// scheme and is normalized, so it can be compared with ==.
type Target config.Address

// TargetOf returns the target for address.
func TargetOf(address config.Address) Target { return Target(address.WithoutScheme()) }

// ParseTarget accepts the syntax of [config.ParseAddress], or a host without a port.
func ParseTarget(text string) (Target, error) {
	host, err := config.ParseHost(text)
	if err == nil {
		return Target{Host: host}, nil
	}
	if !strings.ContainsAny(text, ":/") && strings.Trim(text, "0123456789") != "" {
		return Target{}, err
	}
	address, err := config.ParseAddress(text)
	return TargetOf(address), err
}

// String returns t in the syntax of ParseTarget.
func (t Target) String() string {
	if t.Path == "" && t.Port == 0 {
		return t.Host
	}
	return config.Address(t).String()
}

// MarshalText implements [encoding.TextMarshaler].
func (t Target) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (t *Target) UnmarshalText(text []byte) (err error) {
	*t, err = ParseTarget(string(text))
	return err
}

// MatchesLiterally reports whether t covers address without resolving any host name.
func (t Target) MatchesLiterally(address config.Address) bool {
	matchingTargets := ListMatchingTargets(address)
	return slices.Contains(matchingTargets[:], t)
}

// ListMatchingTargets returns the two targets that match address literally: the address itself, and
// its host with all ports.
func ListMatchingTargets(address config.Address) [2]Target {
	return [2]Target{TargetOf(address), {Host: address.Host, Path: address.Path}}
}
