package proxy

import (
	"fmt"
	"slices"

	"github.com/ebbgate/ebbgate/proxy/clientlimit"
)

// NewLimitSharing returns a Sharing for the server's rate and connection limits. Call it once.
//
// A route's own rate limit inherits the buckets of the previous config's route with the same host and
// path. The limit in route_defaults inherits only from the previous route_defaults, because its
// buckets count the requests of several routes.
//
// The keys are compared between ebbgate versions, so their format must not change.
func (s *Server) NewLimitSharing() *clientlimit.Sharing {
	sharing := clientlimit.NewSharing(s.connLimiter)
	routeCounts := map[string]int{} // by host and path
	for _, r := range s.router.routes {
		routeCounts[r.Host+r.Path]++
	}
	for _, r := range s.router.routes {
		switch key := r.Host + r.Path; {
		case r.rateLimiter == nil:
		case r.RateLimit == s.cfg.RouteDefaults.RateLimit:
			sharing.AddRateLimiter(r.rateLimiter, "defaults")
		case routeCounts[key] == 1: // this key also matches if the route's listeners change
			sharing.AddRateLimiter(r.rateLimiter, "route "+key)
			fallthrough
		default:
			sharing.AddRateLimiter(r.rateLimiter, fmt.Sprint("route ", key, " ", slices.Sorted(slices.Values(r.Listeners))))
		}
	}
	return sharing
}
