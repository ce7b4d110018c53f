package config

import (
	"fmt"
	"net/http"
	"strings"
)

// MatchesHost reports whether r.Host equals name, is a wildcard that matches name, or is empty.
func (r *Route) MatchesHost(name string) bool {
	suffix, isWildcard := strings.CutPrefix(r.Host, "*")
	return r.Host == "" || r.Host == name || isWildcard && strings.HasSuffix(name, suffix)
}

// IsBlocking reports whether the route refuses every request with a fixed error status.
func (r *Route) IsBlocking() bool {
	return r.Respond != nil && r.Respond.Status >= http.StatusBadRequest
}

// HasLowerBodyLimit reports whether the max_body of r rejects a body size that the max_body of other
// accepts.
func (r *Route) HasLowerBodyLimit(other *Route) bool {
	return r.MaxBody > 0 && (other.MaxBody == 0 || r.MaxBody < other.MaxBody)
}

// ListSources returns the addresses of the pool's upstreams, or an identifier of the registry entry
// that lists them. Pools that share one of these sources reach the same application.
func (p *Pool) ListSources() (sources []string) {
	for _, address := range p.Upstreams {
		sources = append(sources, address.WithoutScheme().NormalizeLoopback().String())
	}
	if d := p.Discover; d != nil {
		sources = append(sources, fmt.Sprint(d.DNS, d.Kubernetes, d.ZooKeeper))
	}
	return sources
}
