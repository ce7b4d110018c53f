package proxy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/edgetls"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/route"
	"github.com/ebbgate/ebbgate/proxy/stats"
	"github.com/ebbgate/ebbgate/upstream"
)

// router holds the routes of one config. It does not change after newRouter.
type router struct {
	tables          map[string]*route.Table // by the address of an HTTP listener
	routes          []compiledRoute         // by index in config.Config.Routes
	unmatchedRoute  compiledRoute
	redirectTargets []redirectTarget
}

// redirectTarget is a TLS listener to which plaintext requests are redirected.
type redirectTarget struct {
	cfg             *config.Listener
	tls             *edgetls.Listener
	table           *route.Table
	servesAllRoutes bool
}

func newRouter(cfg *config.Config, pools *upstream.Set, tlsManager *edgetls.Manager, counters stats.Registry) (*router, error) {
	routes, err := compileRoutes(cfg.Routes, pools, counters)
	if err != nil {
		return nil, err
	}
	r := &router{tables: newRouteTables(cfg), routes: routes, unmatchedRoute: compileUnmatchedRoute(cfg.RouteDefaults, counters)}
	for i := range cfg.Listeners {
		if l := &cfg.Listeners[i]; l.TLS != nil && l.TLS.Redirect {
			r.redirectTargets = append(r.redirectTargets, redirectTarget{l, tlsManager.GetListener(l.Address), r.tables[l.Address], servesAllRoutes(cfg, l)})
		}
	}
	return r, nil
}

// newRouteTables returns the table of each HTTP listener, by address. Listeners
// that serve every route share one table.
func newRouteTables(cfg *config.Config) map[string]*route.Table {
	tables := map[string]*route.Table{}
	var sharedTable *route.Table
	for i := range cfg.Listeners {
		switch l := &cfg.Listeners[i]; {
		case l.Pool != "":
		case !servesAllRoutes(cfg, l):
			tables[l.Address] = route.New(cfg, l)
		case sharedTable == nil:
			sharedTable = route.New(cfg, l)
			fallthrough
		default:
			tables[l.Address] = sharedTable
		}
	}
	return tables
}

func servesAllRoutes(cfg *config.Config, l *config.Listener) bool {
	return !slices.ContainsFunc(cfg.Routes, func(r config.Route) bool { return !r.UsesListener(l) })
}

// findRoute returns the route that table selects, or nil if it rejects the request.
func (r *router) findRoute(table *route.Table, host, target []byte) *compiledRoute {
	match, err := table.Match(host, target)
	if err != nil {
		return nil
	}
	return &r.routes[match.Index]
}

// allowsClient reports whether client passes the allow and deny lists of all the routes at indexes.
func (r *router) allowsClient(indexes []int, client netip.Addr) bool {
	return !slices.ContainsFunc(indexes, func(index int) bool { return !r.routes[index].ipFilter.Allows(client) })
}

// allowsImportedExchange reports whether a request that another process began may continue under
// this config. table is the route table of the request's listener, or nil. The result is false for
// a forwarded request in two cases:
//
//   - The request's route denies the client.
//   - This listener no longer routes the request to its pool, but another listener does.
//
// A request whose route has been removed continues, like a request whose upstream has been removed.
func (r *router) allowsImportedExchange(table *route.Table, x *handover.ExchangeState) bool {
	host, target, pool := x.Record.Host, x.Record.Target, x.Record.Pool
	if x.Forwarding != nil {
		pool = x.Forwarding.Lease.Pool // the pool may have been renamed
	}
	if table == nil || pool == "" || len(target) == 0 {
		return true
	}
	if match, _ := table.Match(host, target); match.Index >= 0 && !r.allowsClient(append(match.AdditionalRoutes, match.Index), x.Record.Client) {
		return false
	}
	reachesPool := func(table *route.Table) bool {
		selected := r.findRoute(table, host, target)
		return selected != nil && selected.Pool == pool
	}
	return reachesPool(table) || !slices.ContainsFunc(slices.Collect(maps.Values(r.tables)), reachesPool)
}

// findRedirectOrigin returns the https origin for a plaintext request, or "" if the request is not
// redirected. table belongs to the plaintext listener. Among the TLS listeners with a certificate for
// host, it selects the one with the most specific route.
func (r *router) findRedirectOrigin(table *route.Table, host, target []byte) (origin string) {
	var bestRoute *config.Route
	for _, t := range r.redirectTargets {
		candidateOrigin := t.tls.GetRedirectOrigin(host)
		if candidateOrigin == "" {
			continue
		}
		if t.servesAllRoutes && bestRoute == nil {
			return candidateOrigin
		}
		// A request that the TLS listener will reject is redirected too, so that it is not served in plaintext.
		match, _ := t.table.Match(host, target)
		if match.Index >= 0 && (bestRoute == nil || isMoreSpecific(r.routes[match.Index].Route, bestRoute)) {
			bestRoute, origin = r.routes[match.Index].Route, candidateOrigin
		}
	}
	if origin == "" {
		return ""
	}
	// A route is meant to be served in plaintext if it uses this listener and none of the TLS
	// listeners in redirectTargets.
	plaintextRoute := r.findRoute(table, host, target)
	if plaintextRoute != nil && !slices.ContainsFunc(r.redirectTargets, func(t redirectTarget) bool { return plaintextRoute.UsesListener(t.cfg) }) {
		return ""
	}
	return origin
}

// isMoreSpecific reports whether route a takes precedence over b. Both must match the same request.
func isMoreSpecific(a, b *config.Route) bool {
	if a.Host == b.Host {
		return len(a.Path) > len(b.Path)
	}
	return len(strings.TrimPrefix(a.Host, "*")) > len(strings.TrimPrefix(b.Host, "*"))
}
