package upstream

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ebbgate/ebbgate/config"
)

// GetRouteKeys returns, by pool name, a key for each route and TCP listener that uses the pool. Routes
// in two configs have the same key if they match the same requests.
func GetRouteKeys(cfg *config.Config) map[string][]string {
	keys := map[string][]string{}
	for i := range cfg.Routes {
		if r := &cfg.Routes[i]; r.Pool != "" {
			keys[r.Pool] = append(keys[r.Pool], formatRouteKey(r))
		}
	}
	for _, l := range cfg.Listeners {
		if l.Pool != "" {
			keys[l.Pool] = append(keys[l.Pool], "tcp "+l.Address)
		}
	}
	return keys
}

// mapRoutesToPools computes a key for each route and TCP listener, and maps the key to the name of its
// pool. Routes in two configs have the same key if they match and rewrite requests in the same way.
// Different ebbgate versions compare these keys, so the key format must not change.
func mapRoutesToPools(cfg *config.Config) map[string]string {
	pools := make(map[string]string, len(cfg.Routes))
	for i := range cfg.Routes {
		r := &cfg.Routes[i]
		if r.Pool == "" {
			continue
		}
		key := formatRouteKey(r)
		if h := r.RequestHeaders; r.StripPath || len(h.Remove)+len(h.Add)+len(h.Host) > 0 {
			key += " " + computeDigest(r.StripPath, h)
		}
		pools[key] = r.Pool
	}
	for _, l := range cfg.Listeners {
		if l.Pool != "" {
			pools["tcp "+l.Address] = l.Pool
		}
	}
	return pools
}

func formatRouteKey(r *config.Route) string {
	return fmt.Sprint(r.Host+r.Path, slices.Sorted(slices.Values(r.Listeners)))
}

// digestAccessRules returns a digest of the access rules in cfg. Two configs have the same digest if
// they reject the same clients on the same listeners and routes. The digest covers all routes, because
// one route can restrict a path under another route's prefix.
func digestAccessRules(cfg *config.Config) string {
	var rules []string
	digests := networkDigests{}
	for _, l := range cfg.Listeners {
		clients := digests.formatDigests(l.IPAccess)
		if l.TLS != nil && l.TLS.ClientCA != "" {
			clients += fmt.Sprint(l.TLS.ClientCA, " ", l.TLS.ClientAuth)
		}
		if clients != "" {
			rules = append(rules, l.Address+" "+clients)
		}
	}
	for i := range cfg.Routes {
		r := &cfg.Routes[i]
		if clients := digests.formatDigests(r.IPAccess); clients != "" || r.IsBlocking() || len(r.Listeners) > 0 {
			rules = append(rules, fmt.Sprint(formatRouteKey(r), r.IsBlocking(), clients))
		}
	}
	slices.Sort(rules)
	return computeDigest(rules)
}

// networkDigests caches the digest of each list of networks, because a list can have thousands of
// elements. The key is the pointer to the list's first element. All routes that inherit a list share
// its array, and therefore its key.
type networkDigests map[*netip.Prefix]string

// formatDigests returns the digests of the allow and deny lists in clients, or "" if both are empty.
func (cache networkDigests) formatDigests(clients config.IPAccessList) (description string) {
	for i, networks := range [][]netip.Prefix{clients.Allow, clients.Deny} {
		if len(networks) == 0 {
			continue
		}
		if cache[&networks[0]] == "" {
			cache[&networks[0]] = computeDigest(networks)
		}
		description += fmt.Sprint(i, ":", cache[&networks[0]])
	}
	return description
}

func computeDigest(values ...any) string {
	sum := sha256.Sum256(fmt.Append(nil, values...))
	return hex.EncodeToString(sum[:16])
}
