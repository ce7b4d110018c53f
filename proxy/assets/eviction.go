package assets

import (
	"cmp"
	"slices"
)

// maxCopyCount limits the memory of a pool's index.
const maxCopyCount = 50_000

// evictionCandidate is a snapshot of an entry, so that evictedEntries are selected without a lock.
type evictionCandidate struct {
	entry         *entry
	usedAt        int64
	isOnKnownSite bool // its site has other copies
	isStale       bool // see transaction.isStale
	rank          int  // its index among the copies of its path; the highest rank is evicted first
}

// selectEntriesToEvict returns the entries to delete so that the others fit in maxBytes. It reorders
// candidates. incoming is the entry that is about to be written, or nil. If incoming would itself be
// evicted, selectEntriesToEvict returns only incoming.
//
// A client can create any number of copies of one path by varying the query or Host. Copies are
// therefore evicted in this order:
//
//  1. stale copies
//  2. additional copies of a path, starting with the path that has the most
//  3. the least recently used copies
func selectEntriesToEvict(candidates []evictionCandidate, incoming *entry, maxBytes int64) (evictedEntries []*entry) {
	slices.SortFunc(candidates, func(a, b evictionCandidate) int {
		return cmp.Or(
			compareTrueFirst(b.isStale, a.isStale), compareTrueFirst(a.isOnKnownSite, b.isOnKnownSite),
			compareTrueFirst(b.entry.HasQuery, a.entry.HasQuery), a.entry.FetchedAt.Compare(b.entry.FetchedAt))
	})
	var totalBytes int64
	pathCounts := counter{}
	for i := range candidates {
		c := &candidates[i]
		c.rank = pathCounts[c.entry.PathKey]
		pathCounts.add(c.entry.PathKey, 1)
		totalBytes += c.entry.diskBytes
	}
	slices.SortFunc(candidates, func(a, b evictionCandidate) int {
		return cmp.Or(compareTrueFirst(a.isStale, b.isStale), cmp.Compare(b.rank, a.rank), cmp.Compare(a.usedAt, b.usedAt))
	})
	for i, c := range candidates {
		if totalBytes <= maxBytes && len(candidates)-i <= maxCopyCount {
			break
		}
		if c.entry == incoming {
			return []*entry{incoming}
		}
		evictedEntries, totalBytes = append(evictedEntries, c.entry), totalBytes-c.entry.diskBytes
	}
	return evictedEntries
}

func compareTrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
