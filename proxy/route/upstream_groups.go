package route

import "github.com/ebbgate/ebbgate/config"

// groupByUpstream returns a group number for each route. Routes are in one group if their pools are
// the same, list a common upstream or use the same discovery source. A route without a pool gets
// noIndex.
func groupByUpstream(cfg *config.Config) []int {
	// A disjoint-set forest over the pools.
	parents := make([]int, len(cfg.Pools))
	findRoot := func(pool int) int {
		for parents[pool] != pool {
			parents[pool] = parents[parents[pool]]
			pool = parents[pool]
		}
		return pool
	}
	poolByName, poolBySource := map[string]int{}, map[string]int{}
	for i := range cfg.Pools {
		parents[i], poolByName[cfg.Pools[i].Name] = i, i
		for _, source := range cfg.Pools[i].ListSources() {
			if other, exists := poolBySource[source]; exists {
				parents[findRoot(other)] = i
			}
			poolBySource[source] = i
		}
	}
	groups := make([]int, len(cfg.Routes))
	for i := range cfg.Routes {
		groups[i] = noIndex
		if pool, exists := poolByName[cfg.Routes[i].Pool]; exists {
			groups[i] = findRoot(pool)
		}
	}
	return groups
}
