package main

import "fmt"

// A target is the host and path of a request.
type target struct{ Host, Path string }

// Hosts returns the routed host names. Each has a route for every prefix. There is no default route,
// so a wrong match is an error.
func (w workload) Hosts() (hosts []string) {
	for i := range w.Routes / len(prefixes) {
		hosts = append(hosts, fmt.Sprintf("site-%d.example", i))
	}
	return hosts
}

// Prefixes returns the path prefixes of the routes.
func (workload) Prefixes() []string { return prefixes }

var prefixes = []string{
	"/site/account", "/site/admin", "/site/api/v1/orders", "/site/api/v1/users", "/site/api/v2/orders",
	"/site/api/v2/users", "/site/assets", "/site/blog", "/site/checkout", "/site/search",
}

// Targets returns the possible targets of a request. Each request uses a random one.
func (w workload) Targets() (targets []target) {
	if w.Routes == 0 {
		return []target{{"127.0.0.1", w.Path}}
	}
	for _, host := range w.Hosts() {
		for _, prefix := range prefixes {
			targets = append(targets, target{host, prefix + w.Path})
		}
	}
	return targets
}
