package handover

import (
	"errors"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

// The types in this file hold the route and pool settings with which an exchange began. The exchange
// keeps those settings after a handover, even if the config has changed.

// Route has the parts of a config.Route that an exchange uses after its first wait.
type Route struct {
	Listeners        []string
	ReconnectStreams bool
	Respond          *config.Respond
	RequestHeaders   config.HeaderRules
	ResponseHeaders  config.HeaderRules
	Compress         *config.Compress
	ErrorPages       []config.ErrorPage
}

// NewRoute returns a Route that shares the memory of r.
func NewRoute(r *config.Route) Route {
	return Route{
		Listeners: r.Listeners, ReconnectStreams: r.ReconnectStreams, Respond: r.Respond,
		RequestHeaders: r.RequestHeaders, ResponseHeaders: r.ResponseHeaders, Compress: r.Compress, ErrorPages: r.ErrorPages,
	}
}

// ToConfig is the inverse of NewRoute.
func (r *Route) ToConfig() *config.Route {
	return &config.Route{
		Listeners: r.Listeners, ReconnectStreams: r.ReconnectStreams, Respond: r.Respond,
		RequestHeaders: r.RequestHeaders, ResponseHeaders: r.ResponseHeaders, Compress: r.Compress, ErrorPages: r.ErrorPages,
	}
}

// Validate returns an error for a Route that no config can have produced.
func (r *Route) Validate() error {
	for _, rules := range []config.HeaderRules{r.RequestHeaders, r.ResponseHeaders} {
		if slices.Contains(rules.Remove, "") || slices.ContainsFunc(rules.Add, func(h config.Header) bool { return h.Name == "" }) {
			return errors.New("handover: a route has a header rule with an empty name")
		}
	}
	return nil
}

// PoolSettings has the parts of a config.Pool that decide whether a running request fails.
type PoolSettings struct {
	ConnectTimeout      time.Duration
	ResponseTimeout     time.Duration
	Retry               config.Retry
	BufferRequests      config.RequestBuffering
	IgnoreUnexpectedEOF bool
}

// NewPoolSettings returns the settings of p.
func NewPoolSettings(p *config.Pool) PoolSettings {
	return PoolSettings{p.ConnectTimeout, p.ResponseTimeout, p.Retry, p.BufferRequests, p.TLS.IgnoreUnexpectedEOF}
}

// Apply returns p with the settings s. s may be nil. If a setting differs, the result is a copy of p.
func (s *PoolSettings) Apply(p *config.Pool) *config.Pool {
	if s == nil || *s == NewPoolSettings(p) {
		return p
	}
	changed := *p
	changed.ConnectTimeout, changed.ResponseTimeout, changed.Retry = s.ConnectTimeout, s.ResponseTimeout, s.Retry
	changed.BufferRequests, changed.TLS.IgnoreUnexpectedEOF = s.BufferRequests, s.IgnoreUnexpectedEOF
	return &changed
}
