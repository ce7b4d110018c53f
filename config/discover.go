package config

import (
	"cmp"
	"errors"
	"net"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Discover configures the service registry that lists a pool's upstreams. Exactly one of the three
// sources is set.
type Discover struct {
	DNS        *DNSSource
	Kubernetes *KubernetesSource
	ZooKeeper  *ZooKeeperSource

	Scheme     Scheme        // applied to every discovered address
	EmptyGrace time.Duration // how long the previous upstreams are kept after an empty result
}

// DefaultEmptyGrace is the default of empty_grace. It also applies to host names in a pool's
// upstreams.
const DefaultEmptyGrace = time.Minute

// RecordType is the DNS record type that a DNSSource queries.
type RecordType string

// The record types.
const (
	RecordIP   RecordType = "ip" // both A and AAAA
	RecordA    RecordType = "a"
	RecordAAAA RecordType = "aaaa"
	RecordSRV  RecordType = "srv"
)

// DNSSource is a name whose records are a pool's upstreams.
type DNSSource struct {
	Name       string
	IsAbsolute bool // Name was written with a trailing dot
	Type       RecordType
	Port       uint16 // zero for SRV records, which include a port
}

// KubernetesSource is a Service whose EndpointSlices are a pool's upstreams.
type KubernetesSource struct {
	Service    string
	Namespace  string // if empty, the namespace of the gateway's pod or of the kubeconfig context
	Port       string // a port name or target port number; may be empty if the Service has one port
	Kubeconfig string // empty uses the pod's service account
	Context    string // if empty, the kubeconfig's current context
}

// ZooKeeperSource is a ZooKeeper node whose children are a pool's upstreams.
type ZooKeeperSource struct {
	Servers []string // host:port
	Path    string
	Digest  string // user:password; if empty, the client is anonymous
}

// String identifies the discovered service. It omits connection settings, such as servers and
// credentials, because changing those does not invalidate the last result.
func (d *Discover) String() string {
	var words []string
	switch dns, kubernetes := d.DNS, d.Kubernetes; {
	case dns != nil && dns.Type == RecordSRV:
		words = []string{"dns", string(dns.Type), dns.Name}
	case dns != nil:
		words = []string{"dns", string(dns.Type), Address{Host: dns.Name, Port: dns.Port}.String()}
	case kubernetes != nil:
		words = []string{"kubernetes", strings.TrimSuffix(path.Join(kubernetes.Context, kubernetes.Namespace, kubernetes.Service)+":"+kubernetes.Port, ":")}
	default:
		words = []string{"zookeeper", d.ZooKeeper.Path}
	}
	if d.Scheme != HTTP {
		words = append(words, "over", string(d.Scheme))
	}
	return strings.Join(words, " ")
}

func (d *decoder) newDiscoverSchema(discover *Discover) (mappingSchema, func(string)) {
	discover.EmptyGrace = DefaultEmptyGrace
	keys := mappingSchema{
		{"dns", optionalDecoder[DNSSource]{&discover.DNS, d.newDNSSourceSchema}},
		{"kubernetes", optionalDecoder[KubernetesSource]{&discover.Kubernetes, d.newKubernetesSchema}},
		{"zookeeper", optionalDecoder[ZooKeeperSource]{&discover.ZooKeeper, d.newZooKeeperSchema}},
		{"scheme", bindScalar(&discover.Scheme, newEnumParser("http", HTTPS, H2C))},
		{"empty_grace", bindScalar(&discover.EmptyGrace, parseDuration)},
	}
	return keys, func(key string) {
		if discover.Scheme == "http" {
			discover.Scheme = HTTP
		}
		sourceCount := 0
		for _, source := range keys[:3] {
			if d.hasKey(joinKey(key, source.name)) {
				sourceCount++
			}
		}
		if sourceCount != 1 && !d.hasError(key) {
			d.addErrorAt(key, `needs exactly one of "dns", "kubernetes" and "zookeeper"`)
		}
	}
}

func (d *decoder) newDNSSourceSchema(s *DNSSource) (mappingSchema, func(string)) {
	keys := mappingSchema{
		{"name", bindScalar(&s.Name, func(text string) (string, error) {
			s.IsAbsolute = IsAbsoluteName(text)
			return parseHost(text)
		})},
		{"type", bindScalar(&s.Type, newEnumParser(RecordIP, RecordA, RecordAAAA, RecordSRV))},
		{"port", bindScalar(&s.Port, parsePort)},
	}
	return keys, func(key string) {
		if s.Type == "" && strings.HasPrefix(s.Name, "_") {
			s.Type = RecordSRV
		}
		s.Type = cmp.Or(s.Type, RecordIP)
		d.requireKey(s.Name != "", key+".name", `set it, such as "web.internal" or "_http._tcp.web.internal"`)
		switch {
		case d.hasError(key):
		case s.Type != RecordSRV:
			d.requireKey(s.Port != 0, key+".port", `only SRV records include a port; set one, or set "type: srv"`)
		case s.Port != 0:
			d.addErrorAt(key+".port", "has no effect, because SRV records include a port; remove it")
		}
	}
}

func (d *decoder) newKubernetesSchema(s *KubernetesSource) (mappingSchema, func(string)) {
	keys := mappingSchema{
		{"service", bindScalar(&s.Service, parseKubernetesName)},
		{"namespace", bindScalar(&s.Namespace, parseKubernetesName)},
		{"port", bindScalar(&s.Port, parseKubernetesName)},
		{"kubeconfig", bindScalar(&s.Kubeconfig, d.baseDir.parsePath)},
		{"context", bindScalar(&s.Context, parseNonEmpty)},
	}
	return keys, func(key string) {
		d.requireKey(s.Service != "", key+".service", "name the Service whose pods receive the requests")
		d.requireKey(s.Kubeconfig != "" || s.Context == "", key+".kubeconfig", "name the file that defines the context")
	}
}

func (d *decoder) newZooKeeperSchema(s *ZooKeeperSource) (mappingSchema, func(string)) {
	keys := mappingSchema{
		{"servers", bindList(&s.Servers, parseZooKeeperServer)},
		{"path", bindScalar(&s.Path, parseZooKeeperPath)},
		{"digest", bindScalar(&s.Digest, parseNonEmpty)},
	}
	return keys, func(key string) {
		d.requireKey(len(s.Servers) > 0, key+".servers", `list the ZooKeeper servers, such as "zk1:2181"`)
		d.requireKey(s.Path != "", key+".path", `name the service's node, such as "/services/web"`)
		if s.Digest != "" && !strings.Contains(s.Digest, ":") { // checked here, because a parse error would quote the secret
			d.addErrorAt(key+".digest", "is not user:password")
		}
	}
}

// resolveDiscovery rejects a pool that has both upstreams and discover. For A and AAAA discovery, it
// defaults the TLS server name to the DNS name.
func (d *decoder) resolveDiscovery(p *Pool, key string) {
	if p.Discover == nil || d.hasError(key) {
		return
	}
	if len(p.Upstreams) > 0 {
		d.addErrorAt(key, `has both "upstreams" and "discover"; keep one`)
	}
	if p.Health != nil && p.Health.GRPC && p.Discover.Scheme == HTTP {
		d.addErrorAt(key+".health.grpc", `needs HTTP/2; add "scheme: h2c" or "scheme: https" under discover`)
	}
	if dns := p.Discover.DNS; dns != nil && dns.Type != RecordSRV {
		p.TLS.ServerName = cmp.Or(p.TLS.ServerName, dns.Name)
	}
}

var kubernetesNamePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`) // an RFC 1123 label, as Kubernetes defines it

func parseKubernetesName(text string) (string, error) {
	if !kubernetesNamePattern.MatchString(text) {
		return "", errors.New(`is not a valid Kubernetes name; use up to 63 lower-case letters, digits and "-"`)
	}
	return text, nil
}

func parseZooKeeperServer(text string) (string, error) {
	if host, err := parseHost(text); err == nil {
		return net.JoinHostPort(FormatQueryName(host, IsAbsoluteName(text)), "2181"), nil
	}
	address, err := parseHostPort(text)
	return net.JoinHostPort(FormatQueryName(address.Host, IsAbsoluteName(text)), strconv.Itoa(int(address.Port))), err
}

func parseZooKeeperPath(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", errors.New(`must start with a slash, such as "/services/web"`)
	}
	return path.Clean(text), nil
}
