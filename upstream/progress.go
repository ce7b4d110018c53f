package upstream

import "sync/atomic"

// ProcessProgress is the progress of one drain, removal, pause or canary in this process. Package
// drain sums it over all generations.
type ProcessProgress struct {
	InFlight int `json:"in_flight"` // requests and streams; for a pause, only requests
	// Pending counts the other work that must end before a drain is complete. It includes canceled
	// health checks that have not returned, unconfirmed failovers, pinned connections that are being
	// handed over, and the first lookup of the drained name.
	Pending int `json:"pending,omitempty"`

	// The requests that have ended since this process received the operation, by outcome.
	Finished    int `json:"finished"`
	Reconnected int `json:"reconnected"`
	Aborted     int `json:"cut"`
	Retried     int `json:"retried,omitempty"`

	Assets RecoveredAssets `json:"assets,omitzero"` // recoveries in the operation's pools since this process received the operation

	Queued int      `json:"held,omitempty"` // set only for a pause
	Canary *Samples `json:"canary,omitempty"`
}

// IsDone reports whether this process has no connection to the operation's upstreams.
func (p ProcessProgress) IsDone() bool { return p.InFlight == 0 && p.Pending == 0 }

// Progress returns the progress of every active operation, by number. [Set.Changed] signals when it
// changes.
func (s *Set) Progress() map[uint64]ProcessProgress {
	s.mu.Lock()
	defer s.mu.Unlock()
	progressByNumber := make(map[uint64]ProcessProgress, len(s.outcomeCounters))
	for _, d := range s.overrides.Drains {
		if s.dns.IsLookupPending(d.Target.Host) {
			progressByNumber[d.Number] = ProcessProgress{Pending: 1}
		}
	}
	for name, overrides := range s.overrides.Pools {
		if overrides.Pause.Number != 0 && s.byName[name] == nil {
			progressByNumber[overrides.Pause.Number] = ProcessProgress{} // this process has no such pool, so the pause is complete here
		}
	}
	for _, p := range s.listAllPools() {
		p.addProgress(progressByNumber)
	}
	// The counters are read last, so that they are final if nothing was in flight.
	for number, counter := range s.outcomeCounters {
		progress := progressByNumber[number]
		progress.Pending += int(counter.deferredCount.Load()) // read first, because deferredCount is decremented after the outcome is counted
		progress.Finished = int(counter.finished.Load())
		progress.Reconnected = int(counter.reconnected.Load())
		progress.Aborted = int(counter.aborted.Load())
		progress.Retried = int(counter.retried.Load())
		progress.Assets = counter.assetBaselines.countRecoveries()
		progressByNumber[number] = progress
	}
	return progressByNumber
}

func (p *Pool) addProgress(progressByNumber map[uint64]ProcessProgress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.balancer.canary; c != nil {
		progressByNumber[c.Number] = ProcessProgress{Canary: c.takeSamples(p)}
	}
	if pause := &p.queue.pause; pause.isActive {
		sum := progressByNumber[pause.Number] // two pools can mirror the same pool
		progressByNumber[pause.Number] = ProcessProgress{InFlight: sum.InFlight + p.countNonStreaming(), Queued: sum.Queued + len(p.queue.leases)}
	}
	if number := p.getFormerOverrides().Pause.Number; number != 0 {
		sum := progressByNumber[number]
		sum.InFlight += p.countNonStreaming()
		progressByNumber[number] = sum
	}
	for _, u := range p.upstreams {
		for _, counter := range u.outcomeCounters {
			progress := progressByNumber[counter.number]
			progress.InFlight += len(u.leases)
			progress.Pending += u.checker.probeCount + u.exportedConnCount
			progressByNumber[counter.number] = progress
		}
	}
}

// outcomeCounter counts the outcomes of the requests that one drain or removal covers, in all pools.
type outcomeCounter struct {
	number uint64

	finished, reconnected, aborted, retried atomic.Int64

	deferredCount  atomic.Int64   // outcomes that are not known yet; see DeferredOutcome
	assetBaselines assetBaselines // Set.mu guards it
}

func (c *outcomeCounter) add(outcome Outcome) {
	switch outcome {
	case Finished, ApplicationError:
		c.finished.Add(1)
	case Reconnected:
		c.reconnected.Add(1)
	case Aborted:
		c.aborted.Add(1)
	case Retried:
		c.retried.Add(1)
	}
}
