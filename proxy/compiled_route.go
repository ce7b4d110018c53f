package proxy

import (
	"fmt"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/clientlimit"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/rewrite"
	"github.com/ebbgate/ebbgate/proxy/stats"
	"github.com/ebbgate/ebbgate/upstream"
)

// compiledRoute is a route with its pool, filters and rules resolved. It does not
// change after it is built.
type compiledRoute struct {
	*config.Route
	pool          *upstream.Pool // nil if the gateway responds itself
	ipFilter      *clientlimit.IPFilter
	rateLimiter   *clientlimit.RateLimiter // nil without rate_limit
	counters      *stats.PoolCounters      // nil if metrics are disabled
	requestRules  *rewrite.Rules           // nil if there are none
	responseRules *rewrite.Rules           // nil if there are none
	maxBody       int64                    // equals Route.MaxBody; applyAdditionalRoutes may lower it in a copy of the route
}

// filterTrailers makes bodies drop the trailers that the route's header rules remove or set.
func (r *compiledRoute) filterTrailers(bodies *relay.Relay) {
	bodies.Upload.DropTrailer, bodies.Download.DropTrailer = r.requestRules.RemovalFilter(), r.responseRules.RemovalFilter()
}

// compileRoutes returns a compiledRoute for each route, in the same order. Routes
// that share a config.RateLimit share a rate limiter.
func compileRoutes(routes []config.Route, pools *upstream.Set, counters stats.Registry) ([]compiledRoute, error) {
	compiled := make([]compiledRoute, len(routes))
	ipFilters := clientlimit.IPFilterCache{}
	rateLimiters := map[*config.RateLimit]*clientlimit.RateLimiter{}
	for i := range routes {
		r := &routes[i]
		if r.RateLimit != nil && rateLimiters[r.RateLimit] == nil {
			rateLimiters[r.RateLimit] = clientlimit.NewRateLimiter(*r.RateLimit)
		}
		compiled[i] = compiledRoute{
			Route:         r,
			pool:          pools.Pool(r.Pool),
			ipFilter:      ipFilters.GetOrCreate(r.IPAccess),
			rateLimiter:   rateLimiters[r.RateLimit],
			counters:      counters[r.Pool],
			requestRules:  rewrite.CompileRules(r.RequestHeaders),
			responseRules: rewrite.CompileRules(r.ResponseHeaders),
			maxBody:       r.MaxBody,
		}
		if r.Pool != "" && compiled[i].pool == nil {
			return nil, fmt.Errorf("a route refers to pool %q, which does not exist", r.Pool)
		}
	}
	return compiled, nil
}

// compileUnmatchedRoute returns the route of an exchange that has no configured
// route. It uses only the parts of route_defaults that affect the gateway's own responses.
func compileUnmatchedRoute(defaults config.Rules, counters stats.Registry) compiledRoute {
	return compiledRoute{
		Route:         &config.Route{ErrorPages: defaults.ErrorPages, ResponseHeaders: defaults.ResponseHeaders},
		counters:      counters[""],
		responseRules: rewrite.CompileRules(defaults.ResponseHeaders),
	}
}
