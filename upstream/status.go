package upstream

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
)

// PoolStatus is the current state of one pool in this process.
type PoolStatus struct {
	Name      string   `json:"name"`
	Held      int      `json:"held"` // queued requests
	Upstreams []Status `json:"upstreams"`

	Discovery *Discovery `json:"discovery,omitempty"`
}

// Status is the current state of one upstream, or of a member that has no address.
type Status struct {
	Address  config.Address `json:"address"`
	Member   config.Address `json:"member"` // as configured or added, so it can have a host name or a scheme
	State    State          `json:"state"`
	Reason   string         `json:"reason,omitempty"` // why it is not ready; also set for a ready upstream that is in a deploy's new set, a backup, in slow start or unverified
	Since    time.Time      `json:"since,omitzero"`
	Weight   int            `json:"weight,omitempty"`
	InFlight int            `json:"in_flight"`
	Idle     int            `json:"idle"`

	Unverified bool `json:"unverified,omitempty"` // ready, but no dial or health check has succeeded yet
	Standby    bool `json:"standby,omitempty"`    // kept from the previous deploy for asset misses and a rollback, whatever State is
}

// Event is a change of an upstream's state.
type Event struct {
	Time     time.Time      `json:"time"`
	Pool     string         `json:"pool"`
	Upstream config.Address `json:"upstream"`
	State    State          `json:"state"`
	Reason   string         `json:"reason,omitempty"`
}

// Status returns the status of every pool, in config order.
func (s *Set) Status() []PoolStatus {
	s.mu.Lock()
	allPools := s.listAllPools()
	s.mu.Unlock()
	pools := make([]PoolStatus, len(allPools))
	for i, p := range allPools {
		pools[i] = p.Status()
	}
	return pools
}

// Status returns the pool's status. It includes removed upstreams while they have requests.
func (p *Pool) Status() PoolStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	upstreams := make([]Status, 0, len(p.upstreams)+len(p.unresolvedMembers))
	oldestFirst := func(a, b *Upstream) int { return cmp.Compare(a.creationOrder, b.creationOrder) }
	for _, u := range slices.SortedFunc(slices.Values(p.upstreams), oldestFirst) {
		if !u.isSecondary() {
			upstreams = append(upstreams, u.getStatus())
		}
	}
	for _, m := range p.unresolvedMembers {
		upstreams = append(upstreams, Status{Address: m.member.WithoutScheme(), Member: m.member, State: StateUnresolved, Reason: m.cause})
	}
	return PoolStatus{Name: p.config.Name, Held: p.queue.countRequests(), Upstreams: upstreams, Discovery: p.registry.getStatus()}
}

// getStatus returns the status of u's address, which includes u's counterpart.
func (u *Upstream) getStatus() Status {
	status := Status{
		Address:  u.address,
		Member:   u.members[0],
		State:    u.state,
		Reason:   u.describeReason(),
		Since:    u.stateSince,
		Weight:   u.weight,
		InFlight: len(u.leases),
		Idle:     u.idle.countConns(),

		Unverified: u.isUnverified(),
		Standby:    u.isStandby(),
	}
	if other := u.findCounterpart(); other != nil {
		status.InFlight += len(other.leases)
		status.Idle += other.idle.countConns()
		status.Standby = status.Standby || other.isStandby()
	}
	return status
}

// isUnverified reports whether u is ready only because its pool has no health checks.
func (u *Upstream) isUnverified() bool { return u.state == StateReady && !u.isVerified }

func (u *Upstream) describeReason() string {
	switch {
	case u.state != StateReady:
		return u.inputs.describeState(u.state)
	case u.inputs.role == roleStaged:
		return "gets no requests until its deploy shifts traffic"
	case u.inputs.role == rolePreview:
		return "gets only the requests of its deploy's preview link"
	case u.inputs.role == roleCanary:
		return "a canary"
	case u.rank == rankBackup:
		return fmt.Sprintf("a backup, at priority %d", u.priority)
	case u.slowStart.step < slowStartSteps:
		return fmt.Sprintf("in slow start, at %d%% of its weight", 100*u.slowStart.step/slowStartSteps)
	case u.isUnverified():
		return `assumed to be ready, but nothing has connected to it yet; set "health" to check it`
	}
	return ""
}

func (u *Upstream) describe() string {
	return fmt.Sprintf("%s is %s: %s", u.name, u.state, u.inputs.describeState(u.state))
}

// stateRemoved occurs only in events. It means that the upstream was retired without a drain or a
// removal operation.
const stateRemoved State = "removed"

// publishState logs u's new state and calls Options.OnEvent. It does nothing before the set has
// started.
//
// It never reports "drained", because package drain reports that state when all generations have
// finished. It also omits a retired upstream whose address stays in the pool, such as a member that
// becomes a standby, or the reverse.
func (u *Upstream) publishState() {
	p := u.pool
	p.set.changes.Notify()
	if !p.isStarted || u.state == StateDrained && len(u.outcomeCounters) > 0 || u.inputs.isRetired && u.isSecondary() {
		return
	}
	event := Event{Time: u.stateSince, Pool: p.config.Name, Upstream: u.address, State: u.state, Reason: u.inputs.describeState(u.state)}
	if u.state == StateDrained {
		event.State = stateRemoved
	}
	level, fields := hclog.Info, []any{"upstream", u.name}
	if u.state == StateUnreachable || u.state == StateFailing || u.state == StateEjected {
		level = hclog.Warn
	}
	if event.Reason != "" {
		fields = append(fields, "reason", event.Reason)
	}
	p.log.Log(level, "upstream is "+string(event.State), fields...)
	if onEvent := p.set.options.OnEvent; onEvent != nil {
		onEvent(event)
	}
}
