package main

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
)

// interval is a period of time.
type interval struct{ start, end time.Time }

func intervalSince(from time.Time) interval { return interval{from, time.Now()} }

func (i interval) overlaps(o interval) bool { return i.start.Before(o.end) && o.start.Before(i.end) }

func (i interval) contains(t time.Time) bool { return t.After(i.start) && t.Before(i.end) }

func (i interval) duration() time.Duration { return i.end.Sub(i.start) }

// requestRecord combines a request's spec, its result, the upstreams' events and its access log line.
type requestRecord struct {
	requestSpec
	result                             // set when the request ends
	executedOn   []string              // the upstreams that logged the request
	lastRunTime  time.Time             // when the last of them logged it
	mustHaveCopy bool                  // the gateway must have had a copy of the script when the request began
	minRevision  configRevision        // the revision that was in effect when the request began
	accessRecord *testenv.AccessRecord // nil for plain TCP, or if the generation was killed
}

func (r *requestRecord) String() string {
	text := fmt.Sprintf("%s %s (%s, pool %q) at %s for %v: %s", r.Method, r.ID, r.Framing, r.Pool,
		r.start.Format(timeLayout), r.duration().Round(time.Millisecond), r.outcome)
	if r.err != nil {
		text += ": " + r.err.Error()
	}
	text += fmt.Sprintf("; ran on %v", r.executedOn)
	if r.accessRecord == nil {
		return text + "; not logged"
	}
	return fmt.Sprintf("%s; logged %d %q, attempts %v", text, r.accessRecord.Status, r.accessRecord.Cause, r.accessRecord.Attempts)
}

const timeLayout = "15:04:05.000"

func (r *requestRecord) getAttempts() []testenv.Attempt {
	if r.accessRecord == nil {
		return nil
	}
	return r.accessRecord.Attempts
}

// configRevision is a config that an upgrade loaded.
type configRevision struct {
	number      int
	upgradeTime time.Time // when the upgrade was requested
}

// An incident is an interval in which a fault had an effect.
type incident struct {
	interval
	effect   effect
	upstream string // the address of the affected upstream, if there is one
}

type effect int

const (
	upstreamKilled    effect = iota // from the signal until the process exited
	upstreamFrozen                  // from SIGSTOP until SIGCONT or the kill
	upstreamDraining                // from the drain request until the drain completed
	drainOverdue                    // from the drain's deadline until it completed
	drainReportedCut                // like drainOverdue, if the drain reported an aborted request
	upstreamDrained                 // from the drain's completion until the undrain
	allUpstreamsDown                // while no upstream was running
	gatewayUpgrading                // from the upgrade request until the upgrade failed or the old generation exited
	generationCrashed               // from the signal until the process exited
	gatewayStopping                 // from SIGTERM until the gateway exited
	gatewayDown                     // from a signal until the gateway served again
)

type history []incident

// find returns the incidents that have effect and overlap the interval during.
func (h history) find(effect effect, during interval) (found history) {
	for _, i := range h {
		if i.effect == effect && i.overlaps(during) {
			found = append(found, i)
		}
	}
	return found
}

func (h history) has(effect effect, during interval) bool { return len(h.find(effect, during)) > 0 }

func (h history) affects(upstream string) bool {
	return slices.ContainsFunc(h, func(i incident) bool { return i.upstream == upstream })
}

// requestLog collects the clients' results, the upstreams' events, the access log and the injected
// faults. It keeps a request only until the request is verified.
type requestLog struct {
	report  report // only the run's main goroutine uses report and history
	history history

	mu               sync.Mutex
	records          map[string]*requestRecord
	lateRunIDs       []string             // requests that ran after they were verified
	lastAcceptTime   map[string]time.Time // by upstream
	lastResponseTime time.Time
	fetchedScripts   fetchedScripts
	connCloses       []connClose
	configRevision   configRevision
}

func newRequestLog() *requestLog {
	return &requestLog{records: map[string]*requestRecord{}, lastAcceptTime: map[string]time.Time{}, fetchedScripts: fetchedScripts{}}
}

func (l *requestLog) recordStart(spec requestSpec) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records[spec.ID] = &requestRecord{requestSpec: spec, minRevision: l.configRevision, mustHaveCopy: l.fetchedScripts.mustHaveCopy(spec.getPath(), time.Now())}
}

func (l *requestLog) recordResult(id string, r result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	record := l.records[id]
	record.result = r
	if record.Kind == kindScript && r.outcome == outcomeComplete {
		l.fetchedScripts.recordFetch(record.getPath(), r.end)
	}
	if r.outcome == outcomeComplete || r.outcome == outcomeReconnect {
		l.lastResponseTime = r.end
	}
}

func (l *requestLog) recordUpstreamEvent(upstream string, event upstreamEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch record := l.records[event.RequestID]; {
	case event.Accepted:
		l.lastAcceptTime[upstream] = event.Time
	case record == nil:
		l.lateRunIDs = append(l.lateRunIDs, event.RequestID)
	default:
		record.executedOn, record.lastRunTime = append(record.executedOn, upstream), event.Time
	}
}

func (l *requestLog) recordAccessLine(line testenv.AccessRecord) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if record := l.records[line.ID]; record != nil {
		record.accessRecord = &line
	}
}

func (l *requestLog) recordConnClose(c connClose) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.connCloses = append(l.connCloses, c)
}

// recordConfigRevision notes that no generation with an earlier revision is running.
func (l *requestLog) recordConfigRevision(revision configRevision) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.configRevision = revision
}

func (l *requestLog) recordIncident(effect effect, upstream string, during interval) {
	l.history = append(l.history, incident{during, effect, upstream})
	if effect == generationCrashed {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fetchedScripts.recordCrash(during.start)
	}
}

// findRunningUntil returns the IDs of running requests, at most one for each of kinds. It selects
// requests that have run only on upstream and cannot end before endTime.
func (l *requestLog) findRunningUntil(upstream string, endTime time.Time, kinds []kind) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	idsByKind := map[kind]string{}
	for id, record := range l.records {
		if record.outcome == "" && slices.Contains(kinds, record.Kind) && slices.Equal(record.executedOn, []string{upstream}) &&
			record.lastRunTime.Add(record.getMinDuration()).After(endTime) {
			idsByKind[record.Kind] = id
		}
	}
	return slices.Collect(maps.Values(idsByKind))
}

func (l *requestLog) isRunning(id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	record := l.records[id]
	return record != nil && record.outcome == ""
}

// getLatestTimes returns when upstream last accepted a connection, and when a client last got a
// response.
func (l *requestLog) getLatestTimes(upstream string) (accept, response time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastAcceptTime[upstream], l.lastResponseTime
}

// verifyFinished verifies and removes the requests that ended before cutoff. Every incident that began
// before cutoff must already be recorded.
func (l *requestLog) verifyFinished(cutoff time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, record := range l.records {
		if record.outcome != "" && record.end.Before(cutoff) {
			l.report.verifyRequest(record, l.history)
			delete(l.records, id)
		}
	}
	for len(l.connCloses) > 0 && l.connCloses[0].end.Before(cutoff) {
		l.report.verifyConnClose(l.connCloses[0], l.history)
		l.connCloses = l.connCloses[1:]
	}
	for _, id := range l.lateRunIDs {
		l.report.addViolation(guaranteeNoDuplicate, "%s ran long after its client had an outcome", id)
	}
	l.lateRunIDs = nil
	l.history = slices.DeleteFunc(l.history, func(i incident) bool { return cutoff.Sub(i.end) > 2*defaultTimeout })
}
