package upstream

import "slices"

// A pinned connection is an idle connection that only one client can use, because the upstream has
// authenticated it as that client. TakeIdle never returns a pinned connection. The pool stores pinned
// connections only so that a drain can close them.

// PreferUpstream makes Acquire prefer u, the upstream to which the client has a pinned connection. The
// preference overrides load balancing and a canary's percentage. Call it after Begin.
func (l *Lease) PreferUpstream(u *Upstream) { l.preferredUpstream = u }

// canUsePreferred reports whether l can use l.preferredUpstream. The upstream must be untried. It must
// also be healthy or in the best available rank.
func (b *balancer) canUsePreferred(l *Lease) bool {
	u := l.preferredUpstream
	return u.pool == l.pool && u.rank != rankIneligible && u.rank <= max(rankBackup, b.findBestRank()) && !slices.Contains(l.triedUpstreams, u)
}

// Pin stores c, a connection to the attempt's upstream, as a pinned connection. The pool owns c until
// [Lease.TakePinned] or [Upstream.Unpin]. Call Pin before Release.
func (l *Lease) Pin(c Conn) { AdoptPinned(l.upstream, c) }

// AdoptPinned is [Lease.Pin] for a connection to u that has no lease. It closes c if u is drained or is
// not in the config.
func AdoptPinned(u *Upstream, c Conn) {
	u.pool.mu.Lock()
	defer u.pool.mu.Unlock()
	if !u.canKeepPinned() {
		c.Close()
		return
	}
	if u.pinnedConns == nil {
		u.pinnedConns = map[Conn]struct{}{}
	}
	u.pinnedConns[c] = struct{}{}
}

// TakePinned is Unpin for an attempt that is about to use c.
func (l *Lease) TakePinned(c Conn) bool {
	if !l.upstream.Unpin(c) {
		return false
	}
	l.recordReuse()
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.returnPrefetched()
	return true
}

// Unpin removes a pinned connection. If it returns true, the caller owns c. Otherwise c is already in
// use or closed.
func (u *Upstream) Unpin(c Conn) bool {
	u.pool.mu.Lock()
	defer u.pool.mu.Unlock()
	_, found := u.pinnedConns[c]
	delete(u.pinnedConns, c)
	return found
}

// canKeepPinned returns false if u is disabled or shutting down, or its pool is closed.
func (u *Upstream) canKeepPinned() bool {
	return !u.inputs.isDisabled() && !u.inputs.isShuttingDown() && !u.pool.isClosed
}

func closePinned(u *Upstream) {
	for c := range u.pinnedConns {
		c.Close()
	}
	u.pinnedConns = nil
}

// PinnedSnapshot identifies the upstream of a pinned connection that is handed over. It is part of the
// handover format, so its field names must not change.
type PinnedSnapshot struct {
	Pool     string // the pool's name in the serving generation
	Upstream ID

	origin snapshotOrigin
}

// ExportPinned removes the pinned connection c from u for a handover. If ok is true, the caller owns c,
// and drains wait for c until the caller calls [EndPinnedExport]. Otherwise c is already closed.
func ExportPinned(u *Upstream, c Conn) (snapshot PinnedSnapshot, ok bool) {
	p := u.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, isPinned := u.pinnedConns[c]; !isPinned {
		return PinnedSnapshot{}, false
	}
	delete(u.pinnedConns, c)
	u.exportedConnCount++
	return PinnedSnapshot{p.getSourceName(), getID(u), snapshotOrigin{set: p.set, pool: p.config.Name}}, true
}

// EndPinnedExport reports that a connection from [ExportPinned] has been closed or adopted.
func EndPinnedExport(u *Upstream) {
	u.pool.mu.Lock()
	defer u.pool.mu.Unlock()
	if u.exportedConnCount--; u.inputs.isDisabled() {
		u.recomputeState()
		u.pool.set.changes.Notify()
	}
}

// Find returns the snapshot's pool and upstream in s. Both are nil if s does not have the pool.
func (snapshot PinnedSnapshot) Find(s *Set) (*Pool, *Upstream) {
	p := s.byName[snapshot.Pool]
	if snapshot.origin.set == s {
		p = s.byName[snapshot.origin.pool]
	}
	if p == nil {
		return nil, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p, findOrCreateDetached(p, snapshot.Upstream)
}
