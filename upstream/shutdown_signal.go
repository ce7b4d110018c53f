package upstream

import "time"

// unconfirmedSignalTTL is how long a shutdown signal stays in effect when no health check confirms it.
// There are two reasons why a check may not confirm a signal. The application may omit the
// Ebbgate-Drain header on the health check path. Or the process that sent the signal may already have
// been replaced.
const unconfirmedSignalTTL = 5 * time.Second

// ShutdownSignalError is the result of a health check in which the upstream signaled a
// graceful shutdown. Its text describes the signal.
type ShutdownSignalError string

func (e ShutdownSignalError) Error() string { return string(e) }

// ShutdownSignal records that an upstream has announced a graceful shutdown (lame duck
// mode). The zero value means that it has not.
type ShutdownSignal struct {
	Reason       string    `json:"how"`
	Since        time.Time `json:"since"`
	LastReceived time.Time `json:"heard"`
	// Confirmed means that a later health check has failed, or has returned the signal again. The next
	// successful check then shows that the upstream has restarted.
	Confirmed bool `json:"confirmed,omitempty"`
}

func (s *ShutdownSignal) isActive() bool { return !s.Since.IsZero() }

func (s *ShutdownSignal) isStale(now time.Time) bool {
	return now.Sub(s.LastReceived) >= unconfirmedSignalTTL
}

func (s *ShutdownSignal) recordReason(reason string, now time.Time) {
	if !s.isActive() {
		s.Reason, s.Since = reason, now
	}
	s.LastReceived = now
}

// RecordShutdownSignal reports that a response from the upstream signaled a graceful shutdown.
func (l *Lease) RecordShutdownSignal(reason string) {
	p, u := l.pool, l.upstream
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.acquiredAt.Before(u.restartedAt) {
		return // the response is from the upstream's previous process
	}
	isNew := !u.inputs.shutdownSignal.isActive()
	u.inputs.shutdownSignal.recordReason(reason, time.Now())
	if isNew {
		u.checker.stop() // a probe in progress may be outdated; updateUpstream starts a new one
		p.updateUpstream(u)
	}
}

// updateShutdownSignal applies the result of a health check to an active signal.
func (u *Upstream) updateShutdownSignal(hasPassed bool, now time.Time) {
	switch signal := &u.inputs.shutdownSignal; {
	case !hasPassed:
		signal.Confirmed = true
	case signal.Confirmed, u.inputs.health.status == HealthUnknown, signal.isStale(now):
		u.clearShutdownSignal(now)
		u.resetBreaker()
	}
}

func (u *Upstream) clearShutdownSignal(now time.Time) {
	u.inputs.shutdownSignal, u.restartedAt = ShutdownSignal{}, now
}
