package upstream

import "time"

// Some upstreams dedicate a worker to each connection. An older generation's connection can then occupy a
// worker that the serving generation needs. An older generation therefore reuses connections only while
// it hands over its clients, and closes those that it does not reuse at once.
const (
	// supersededReusePeriod is how long after the first Set.Mirror connections are reused. Without this
	// limit, a busy client that cannot be handed over would keep an upstream connection open indefinitely.
	supersededReusePeriod = time.Second
	// supersededIdleTimeout is the idle timeout during supersededReusePeriod. It is also the interval
	// between two checks, so a connection may be idle for up to twice this time.
	supersededIdleTimeout = 25 * time.Millisecond
)

// supersededReuse is the state of an older generation's supersededReusePeriod. Set.mu guards it.
type supersededReuse struct {
	endsAt time.Time   // zero in the serving generation
	timer  *time.Timer // calls trimIdle
}

// start begins the period, unless it has already begun.
func (r *supersededReuse) start(s *Set) {
	if !r.endsAt.IsZero() {
		return
	}
	r.endsAt = time.Now().Add(supersededReusePeriod)
	r.timer = time.AfterFunc(0, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !r.endsAt.IsZero() && s.ctx.Err() == nil {
			r.trimIdle(s.pools)
		}
	})
}

// stop reverses start.
func (r *supersededReuse) stop() {
	if r.timer != nil {
		r.timer.Stop()
	}
	*r = supersededReuse{}
}

// allowsIdle reports whether p may have idle connections at now. A pool with max_requests may not,
// because its upstreams are known to have few workers.
func (r *supersededReuse) allowsIdle(p *Pool, now time.Time) bool {
	return now.Before(r.endsAt) && p.config.MaxRequests == 0
}

// trimIdle closes the connections that have exceeded supersededIdleTimeout, or all idle connections if
// the period has ended.
func (r *supersededReuse) trimIdle(pools []*Pool) {
	now := time.Now()
	for _, p := range pools {
		p.mu.Lock()
		p.generation.forbidsIdle = !r.allowsIdle(p, now)
		for _, u := range p.upstreams {
			u.idle.closeIf(func(idle idleConn) bool {
				return p.generation.forbidsIdle || now.Sub(idle.idleSince) >= supersededIdleTimeout
			})
		}
		p.mu.Unlock()
	}
	if now.Before(r.endsAt) {
		r.timer.Reset(supersededIdleTimeout)
	}
}
