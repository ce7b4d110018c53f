package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/net/idna"
)

// Address is an upstream's normalized address and its protocol. Different spellings of the same
// address parse to equal values.
type Address struct {
	Scheme Scheme
	Host   string // an IP address without brackets, or a lower-case name
	Port   uint16
	Path   string // the path of a Unix socket; if it is set, Host and Port are unset
}

// Scheme selects the protocol for connections to an upstream.
type Scheme string

// The schemes.
const (
	HTTP  Scheme = ""      // HTTP/1.1 in plaintext
	HTTPS Scheme = "https" // TLS, with HTTP/2 if the upstream offers it
	H2C   Scheme = "h2c"   // HTTP/2 in plaintext, by prior knowledge
)

const unixPrefix = "unix:"

// ParseAddress parses host:port, [v6]:port or unix:/path, each with an optional scheme prefix. The
// port is optional after http:// and https://.
func ParseAddress(text string) (Address, error) {
	address, err := parseAddress(text)
	if err != nil {
		return Address{}, fmt.Errorf("%q %w", text, err)
	}
	return address, nil
}

// ParseHost returns the canonical form of an IP address or a host name: lower-case ASCII, without
// brackets or a trailing dot.
func ParseHost(text string) (string, error) {
	host, err := parseHost(text)
	if err != nil {
		return "", fmt.Errorf("%q %w", text, err)
	}
	return host, nil
}

// String returns the canonical form, which ParseAddress accepts.
func (a Address) String() string {
	switch {
	case a.Scheme != HTTP:
		return string(a.Scheme) + "://" + a.WithoutScheme().String()
	case a.Path != "":
		return unixPrefix + a.Path
	}
	return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port)))
}

// WithoutScheme returns the address with its scheme cleared. The result identifies the upstream.
func (a Address) WithoutScheme() Address {
	a.Scheme = HTTP
	return a
}

// IsSameUpstream reports whether a and b are equal apart from their schemes.
func (a Address) IsSameUpstream(b Address) bool { return a.WithoutScheme() == b.WithoutScheme() }

// MarshalText implements [encoding.TextMarshaler].
func (a Address) MarshalText() ([]byte, error) {
	return []byte(a.String()), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *Address) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAddress(string(text))
	return err
}

// The error of each unexported parse function in this package is a sentence without a subject, such as
// "needs a port". The caller prepends the invalid value.

func parseAddress(text string) (Address, error) {
	if path, ok := cutSocketPath(text); ok {
		path, err := parseSocketPath(path)
		return Address{Path: path}, err
	}
	if strings.HasPrefix(text, "/") {
		return Address{}, fmt.Errorf("is a path; write %q for a Unix socket", unixPrefix+text)
	}
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		return parseURL(strings.ToLower(scheme), rest)
	}
	return parseHostPort(text)
}

// cutSocketPath returns the path in an address such as unix:/run/app.sock. ok is false for unix:8080,
// which is a port on a host named "unix".
func cutSocketPath(text string) (path string, ok bool) {
	path, ok = strings.CutPrefix(text, unixPrefix)
	return path, ok && strings.Trim(path, "0123456789") != ""
}

func parseSocketPath(path string) (string, error) {
	const maxLength = len(syscall.RawSockaddrUnix{}.Path) - 1 // one byte is for the terminating NUL
	path = filepath.Clean(path)
	switch {
	case !filepath.IsAbs(path):
		return "", errors.New(`needs an absolute path, such as "unix:/run/app.sock"`)
	case len(path) > maxLength:
		return "", fmt.Errorf("results in a socket path of %d bytes, and the system's limit is %d; use a shorter one", len(path), maxLength)
	}
	return path, nil
}

func parseURL(schemeName, rest string) (Address, error) {
	scheme, defaultPort := Scheme(schemeName), ""
	switch scheme {
	case "http":
		scheme, defaultPort = HTTP, ":80"
	case HTTPS:
		defaultPort = ":443"
	case H2C:
	case "grpc", "grpcs":
		return Address{}, fmt.Errorf("uses %s://; gRPC is HTTP/2, so write h2c:// for plaintext or https:// for TLS", schemeName)
	default:
		return Address{}, fmt.Errorf("uses %s://, which is not supported; write host:port, or put https:// or h2c:// before it", schemeName)
	}
	if path, ok := cutSocketPath(rest); ok && strings.HasPrefix(path, "/") {
		if scheme == HTTPS {
			return Address{}, errors.New("uses TLS on a Unix socket, which has no host name to verify; remove https://")
		}
		path, err := parseSocketPath(path)
		return Address{Scheme: scheme, Path: path}, err
	}
	authority := strings.TrimSuffix(rest, "/")
	if strings.ContainsAny(authority, "/?#@") {
		return Address{}, errors.New("has more than a host and a port; the request path is forwarded unchanged, so write host:port")
	}
	if !strings.Contains(authority, ":") || strings.HasSuffix(authority, "]") {
		authority += defaultPort
	}
	address, err := parseHostPort(authority)
	address.Scheme = scheme
	return address, err
}

func parseHostPort(text string) (Address, error) {
	host, port, err := splitHostPort(text, "127.0.0.1")
	switch {
	case err != nil:
		return Address{}, err
	case host == "":
		return Address{}, fmt.Errorf(`needs a host, such as "127.0.0.1:%d"`, port)
	case port == 0:
		return Address{}, errInvalidPort
	}
	return Address{Host: host, Port: port}, nil
}

var errInvalidPort = errors.New("needs a port from 1 to 65535")

// splitHostPort accepts an empty host and port zero. If text is only a port, the error suggests
// suggestedHost as its host.
func splitHostPort(text, suggestedHost string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return "", 0, newHostPortError(text, suggestedHost)
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, errInvalidPort
	}
	if host != "" {
		host, err = parseHost(host)
	}
	return host, uint16(number), err
}

func newHostPortError(text, suggestedHost string) error {
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		return fmt.Errorf("is only a port; write %q", net.JoinHostPort(suggestedHost, text))
	}
	if !strings.Contains(text, ":") || strings.HasSuffix(text, "]") {
		if host, err := parseHost(text); err == nil {
			return fmt.Errorf("needs a port, such as %q", net.JoinHostPort(host, "8080"))
		}
	}
	return errors.New(`is not host:port, such as "10.0.0.1:8080" or "[::1]:8080"`)
}

var (
	// IDNA's strict rules are disabled, because container names contain underscores, and CDN names
	// have hyphens in any position.
	idnaProfile = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.VerifyDNSLength(true),
		idna.StrictDomainName(false), idna.CheckHyphens(false))
	hostLabelsPattern = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)
)

func parseHost(text string) (string, error) {
	unbracketed := text
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		unbracketed = text[1 : len(text)-1]
	}
	if ip, err := netip.ParseAddr(unbracketed); err == nil {
		return ip.Unmap().String(), nil
	}
	name, err := idnaProfile.ToASCII(strings.TrimSuffix(text, "."))
	if err != nil || !hostLabelsPattern.MatchString(name) {
		return "", errors.New(`needs a host name or an IP address, such as "app.example" or "10.0.0.1"`)
	}
	if strings.Trim(name, "0123456789.") == "" {
		return "", errors.New(`needs a complete IP address: four numbers up to 255 with no leading zeros, such as "10.0.0.1"`)
	}
	return name, nil
}

func parseListenAddress(text string) (string, error) {
	if _, isSocket := cutSocketPath(text); isSocket || strings.Contains(text, "/") {
		return "", errors.New(`is not a TCP address, such as ":8080" or "127.0.0.1:8080"`)
	}
	if port, ok := strings.CutPrefix(text, "*:"); ok {
		text = ":" + port
	}
	host, port, err := splitHostPort(text, "")
	if err != nil {
		return "", err
	}
	// Go binds the same dual-stack socket for "0.0.0.0", "::" and an empty host.
	if host == "0.0.0.0" || host == "::" {
		host = ""
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}

func parseNameServer(text string) (netip.AddrPort, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(ip, 53), nil
	}
	server, err := netip.ParseAddrPort(text)
	if err != nil || server.Port() == 0 {
		return server, errors.New(`is not an IP address with an optional port, such as "10.0.0.2" or "10.0.0.2:53"`)
	}
	return server, nil
}

func parseNetwork(text string) (netip.Prefix, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		return ip.Unmap().Prefix(ip.Unmap().BitLen())
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return network, errors.New(`is not an IP address or a network, such as "10.0.0.1" or "10.0.0.0/8"`)
	}
	if network.Addr().Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network.Masked(), nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errInvalidPort
	}
	return uint16(port), nil
}

// SplitAddress returns the host and port of l.Address. An empty host means all interfaces, and port
// zero means an ephemeral port.
func (l Listener) SplitAddress() (host string, port uint16) {
	host, port, _ = splitHostPort(l.Address, "") // Address was validated when it was parsed
	return host, port
}
