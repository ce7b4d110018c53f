package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/canary"
	"github.com/ebbgate/ebbgate/drain/clock"
	"github.com/ebbgate/ebbgate/drain/state"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	// reportTimeout is how long collectReports waits before it marks a generation as unresponsive.
	reportTimeout = 500 * time.Millisecond
	// registryPollInterval is how often the GenerationRegistry is read during a wait for another
	// generation. Polling is necessary because a generation that crashes sends no message.
	registryPollInterval = 20 * time.Millisecond
)

// localPools is the part of this generation's [upstream.Set] that a Tracker reads.
type localPools interface {
	Progress() map[uint64]upstream.ProcessProgress
	FindTargetSources(target upstream.Target, since time.Time, pools []string) (isDiscovered, isConfigured bool)
}

// A Tracker sends the desired state to the generations of this gateway and collects
// their reports. From the reports it decides when a drain is complete, and which
// generations to kill. Its methods are safe for concurrent use.
type Tracker struct {
	selfName string // this generation's name
	pools    localPools
	registry GenerationRegistry
	clock    clock.Clock
	log      eventLogger
	signals  *signals

	isFleetMember bool

	// killTimers is keyed by generation name. Only killOverdueGenerations uses it.
	killTimers map[string]*killTimer

	mu      sync.Mutex
	desired *state.Desired // replaced, never modified
	round   uint64         // the Round of the latest StateUpdate
	join    fleetJoin

	// These maps are keyed by generation name.
	reports             map[string]StatusReport // includes generations that have exited
	linkCounts          map[string]int          // the number of link.sock connections that are still being read
	pendingDrainsAtKill map[string][]uint64     // the numbers of the drains that were pending at the kill

	// These maps are keyed by the number of a drain or a deploy.
	outcomes       map[uint64]drain.Outcome // a drain is complete if it has an entry
	isUnlogged     map[uint64]bool          // the completed drains that logCompletedDrains has not logged
	unreadyReasons map[uint64][]string      // the result of a deploy's last health check
}

func newTracker(options Options, desired *state.Desired, outcomes map[uint64]drain.Outcome, signals *signals) *Tracker {
	t := &Tracker{
		selfName: options.Self, pools: options.Pools, registry: options.Registry, clock: options.Clock,
		log: eventLogger{options.Log, options.Events}, signals: signals, desired: desired, isFleetMember: options.Fleet != nil,
		reports: map[string]StatusReport{}, linkCounts: map[string]int{}, pendingDrainsAtKill: map[string][]uint64{},
		outcomes: map[uint64]drain.Outcome{}, isUnlogged: map[uint64]bool{}, unreadyReasons: map[uint64][]string{},
	}
	maps.Copy(t.outcomes, outcomes)
	for name, report := range options.Reports {
		report.Round = 0 // each Tracker numbers its rounds from zero
		t.reports[name] = report
	}
	return t
}

// setState replaces the desired state. It drops the data of the operations that are not in the new
// state.
func (t *Tracker) setState(desired *state.Desired) {
	isActive := make(map[uint64]bool, len(desired.Drains))
	for _, d := range desired.Drains {
		isActive[d.Number] = true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.desired = desired
	if t.join.isPending {
		t.finishJoin()
	}
	maps.DeleteFunc(t.outcomes, func(number uint64, _ drain.Outcome) bool { return !isActive[number] })
	maps.DeleteFunc(t.isUnlogged, func(number uint64, _ bool) bool { return !isActive[number] })
	maps.DeleteFunc(t.unreadyReasons, func(id uint64, _ []string) bool { return desired.Deploys.FindByID(id) == nil })
}

// GetStateUpdate returns the current update, and a channel that is closed when there is a newer one.
func (t *Tracker) GetStateUpdate() (StateUpdate, <-chan struct{}) {
	updateAvailable := t.signals.updateAvailable.Next()
	t.mu.Lock()
	defer t.mu.Unlock()
	update := StateUpdate{Overrides: t.desired.ToOverrides(), Round: t.round, Clock: t.clock.Read()}
	update.convertDeadlines(t.clock.ToWall)
	return update, updateAvailable
}

// AddLink records an open link, which is a generation's connection to link.sock. Drains wait for that
// generation until removeLink is called. They wait even after the generation exits, because the link
// may still contain unread handover messages.
func (t *Tracker) AddLink(generationName string) (removeLink func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.linkCounts[generationName]++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.linkCounts[generationName]--; t.linkCounts[generationName] == 0 {
			delete(t.linkCounts, generationName)
		}
	}
}

// AddReport stores another generation's report.
func (t *Tracker) AddReport(report StatusReport) {
	t.mu.Lock()
	t.reports[report.GenerationName] = t.join.filterReport(report)
	t.mu.Unlock()
	t.signals.reportReceived.Notify()
}

// exportReports returns the reports for the next leader. The reports include every request that this
// generation has adopted. The generation that handed over a request may already have stopped reporting
// it.
func (t *Tracker) exportReports() map[string]StatusReport {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.readReports()
}

// requestReports increments the Round of the StateUpdate, which makes each generation send a new
// report. It returns the Round that those reports will have.
func (t *Tracker) requestReports() uint64 {
	defer t.signals.updateAvailable.Notify()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.round++
	return t.round
}

// collectReports requests new reports from the other generations and waits for them,
// for at most reportTimeout. It returns the oldest generation first.
func (t *Tracker) collectReports(ctx context.Context) ([]GenerationStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	round := t.requestReports()
	for {
		reportReceived := t.signals.reportReceived.Next()
		others, err := t.listOtherGenerations(round)
		if err != nil || ctx.Err() != nil || !slices.ContainsFunc(others, func(g GenerationStatus) bool { return g.IsUnresponsive }) {
			return others, err
		}
		select {
		case <-reportReceived:
		case <-time.After(registryPollInterval):
		case <-t.signals.closed:
			return nil, drain.ErrSuperseded
		}
	}
}

// listOtherGenerations marks a generation as unresponsive if its last report is older than round.
func (t *Tracker) listOtherGenerations(round uint64) (others []GenerationStatus, err error) {
	generations, err := t.registry.PruneAndListGenerations()
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, generation := range generations {
		if report := t.reports[generation.Name]; generation.Name != t.selfName {
			others = append(others, GenerationStatus{generation, report, report.Round < round})
		}
	}
	slices.SortFunc(others, func(a, b GenerationStatus) int {
		return cmp.Or(a.Activity.Started.Compare(b.Activity.Started), cmp.Compare(a.Number, b.Number))
	})
	return others, nil
}

// listOlderUsages returns the upstreams to which the other generations have requests
// in flight. They may be in pools that this generation's config does not have.
func (t *Tracker) listOlderUsages() (usages []drain.Usage) {
	generations, err := t.registry.PruneAndListGenerations()
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, report := range t.reports {
		generationNumber := 0
		if i := slices.IndexFunc(generations, func(g Generation) bool { return g.Name == name }); i >= 0 {
			generationNumber = generations[i].Number
		} else if err == nil {
			continue // the generation has exited
		}
		for _, load := range report.Loads {
			usages = append(usages, drain.Usage{Pool: load.Pool, Upstream: load.Address, Generation: generationNumber})
		}
	}
	return usages
}

// newSampleReader returns a function that adds up a deploy's canary samples from all generations,
// including those that have exited. The function reads the reports only at its first call, because
// reading them iterates over every upstream.
func (t *Tracker) newSampleReader() (sumSamples func(deployID uint64) upstream.Samples) {
	getReports := sync.OnceValue(func() map[string]StatusReport {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.readReports()
	})
	return func(deployID uint64) (sum upstream.Samples) {
		for _, report := range getReports() {
			sum = canary.AddSamples(sum, report.Progress[deployID].Canary)
		}
		return sum
	}
}

// setUnreadyReasons stores the result of a health check of a deploy's new set.
func (t *Tracker) setUnreadyReasons(deployID uint64, reasons []string) {
	defer t.signals.progressChanged.Notify()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unreadyReasons[deployID] = reasons
}

func (t *Tracker) getUnreadyReasons(deployID uint64) (reasons []string, isChecked bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	reasons, isChecked = t.unreadyReasons[deployID]
	return reasons, isChecked
}
