package clientlimit

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/upstream/notify"
)

// This file passes the usage of rate and connection limits between generations during an upgrade.

const (
	// maxSharedBuckets limits the number of buckets in a Report, summed over all rate limiters. That
	// many buckets take 1.5 MiB, and are enough for one RateLimiter with a full table.
	maxSharedBuckets = 1 << 17
	// maxLoggedClients limits the number of clients in a shard's changeLog. The log grows while there
	// is no leader to report to.
	maxLoggedClients = 1 << 12
)

// Report describes how much of its rate and connection limits each client has used in one generation.
// The JSON is a wire format.
type Report struct {
	Rates []RateReport `json:"rates,omitempty"`
	// TakenAt is set if Rates has the state of whole buckets. Otherwise Rates has the tokens that were
	// taken since the previous report.
	TakenAt time.Time `json:"taken_at,omitzero"`

	Conns       []byte `json:"conns,omitempty"`     // encoded connCount values
	HasAllConns bool   `json:"all_conns,omitempty"` // otherwise Conns has only the changed counts
}

// RateReport has the used tokens of one RateLimiter.
type RateReport struct {
	Keys   []string `json:"keys"`   // see [Sharing.AddRateLimiter]
	Tokens []byte   `json:"tokens"` // encoded usedTokens values
}

// Sharing keeps the rate and connection limits of clients in effect across an upgrade. The old
// generation passes a Snapshot to its successor, and then reports changes until it exits. The
// successor counts the Snapshot and the changes against its own limits. After the last call of
// AddRateLimiter, the methods are safe for concurrent use.
type Sharing struct {
	connLimiter  *ConnLimiter // nil without a connection limit
	rateLimiters []*RateLimiter
	keys         map[*RateLimiter][]string
	byKey        map[string][]*RateLimiter
	changes      notify.Broadcaster
}

// NewSharing returns a Sharing for connLimiter, which can be nil.
func NewSharing(connLimiter *ConnLimiter) *Sharing {
	return &Sharing{connLimiter: connLimiter, keys: map[*RateLimiter][]string{}, byKey: map[string][]*RateLimiter{}}
}

// AddRateLimiter gives limiter a key. Limiters in two generations share their buckets if they have a key
// in common.
func (s *Sharing) AddRateLimiter(limiter *RateLimiter, key string) {
	if s.keys[limiter] == nil {
		s.rateLimiters = append(s.rateLimiters, limiter)
	}
	if !slices.Contains(s.byKey[key], limiter) {
		s.keys[limiter], s.byKey[key] = append(s.keys[limiter], key), append(s.byKey[key], limiter)
	}
}

// Changed returns a channel that is closed when TakeChanges next has something to return.
func (s *Sharing) Changed() <-chan struct{} { return s.changes.Next() }

// Snapshot returns the whole state for the successor, and starts to record changes.
func (s *Sharing) Snapshot(now time.Time) Report {
	report := s.ListConns()
	report.TakenAt = now
	newLog := func() *changeLog { return &changeLog{maxClients: maxLoggedClients, changes: &s.changes} }
	unusedCount := maxSharedBuckets
	for i, limiter := range s.rateLimiters {
		// Each limiter may use half of the unused space. The last limiter may use all of it.
		maxCount := max(unusedCount/2, unusedCount/(len(s.rateLimiters)-i))
		used := limiter.listUsed(now, maxCount, newLog)
		unusedCount -= len(used)
		report.addRates(s.keys[limiter], used)
	}
	return report
}

// ListConns returns all connection counts. A generation sends the result as its first report to each
// leader.
func (s *Sharing) ListConns() Report {
	if s.connLimiter == nil {
		return Report{}
	}
	return Report{Conns: encodeEntries(s.connLimiter.listAll(&changeLog{maxClients: math.MaxInt, changes: &s.changes})), HasAllConns: true}
}

// TakeChanges returns the changes that no earlier report has included.
func (s *Sharing) TakeChanges() (report Report) {
	if s.connLimiter != nil {
		report.Conns = encodeEntries(s.connLimiter.takeChanges())
	}
	for _, limiter := range s.rateLimiters {
		report.addRates(s.keys[limiter], limiter.takeChanges())
	}
	return report
}

// Apply counts another generation's report against this generation's limits.
func (s *Sharing) Apply(generationName string, report Report, now time.Time) {
	if s.connLimiter != nil && (report.HasAllConns || len(report.Conns) > 0) {
		s.connLimiter.applyReport(generationName, decodeEntries[connCount](report.Conns), report.HasAllConns)
	}
	takenAt := now.Add(min(report.TakenAt.Sub(now), 0)) // the wall clock may have been set back
	for _, rates := range report.Rates {
		used := decodeEntries[usedTokens](rates.Tokens)
		for limiter := range s.findRateLimiters(rates.Keys) {
			if report.TakenAt.IsZero() {
				limiter.subtractUsedTokens(used, now)
			} else {
				limiter.restore(used, takenAt, now)
			}
		}
	}
}

func (s *Sharing) findRateLimiters(keys []string) map[*RateLimiter]bool {
	limiters := map[*RateLimiter]bool{}
	for _, key := range keys {
		for _, limiter := range s.byKey[key] {
			limiters[limiter] = true
		}
	}
	return limiters
}

// RemoveGeneration stops counting the connections of a generation that has disconnected.
func (s *Sharing) RemoveGeneration(generationName string) {
	if s.connLimiter != nil {
		s.connLimiter.removeGeneration(generationName)
	}
}

// Reset reverses Snapshot, for a generation that is the leader again after a failed upgrade.
func (s *Sharing) Reset() {
	if s.connLimiter != nil {
		s.connLimiter.stopSharing()
	}
	for _, limiter := range s.rateLimiters {
		limiter.stopSharing()
	}
}

func (r *Report) addRates(keys []string, used []usedTokens) {
	if len(used) > 0 {
		r.Rates = append(r.Rates, RateReport{keys, encodeEntries(used)})
	}
}

// encodeEntries writes the fields of each entry in order, in big-endian byte order.
func encodeEntries[T connCount | usedTokens](entries []T) []byte {
	encoded, _ := binary.Append(nil, binary.BigEndian, entries) // fails only for a type without a fixed size
	return encoded
}

// decodeEntries ignores an incomplete entry at the end of encoded.
func decodeEntries[T connCount | usedTokens](encoded []byte) []T {
	entries := make([]T, len(encoded)/binary.Size(new(T)))
	_, _ = binary.Decode(encoded, binary.BigEndian, entries) // fails only if encoded is too short
	return entries
}

// changeLog has a count for each client that has changed since the last report. The mutex of its
// limiter guards it.
type changeLog struct {
	maxClients int
	changes    *notify.Broadcaster
	counts     map[clientKey]uint32
}

// add does nothing if l is nil.
func (l *changeLog) add(key clientKey, count uint32) {
	if l != nil {
		l.record(key, count)
	}
}

func (l *changeLog) record(key clientKey, count uint32) {
	if l.counts == nil {
		l.counts = map[clientKey]uint32{}
		l.changes.Notify()
	}
	if _, exists := l.counts[key]; exists || len(l.counts) < l.maxClients {
		l.counts[key] += count
	}
}

// take empties l, which can be nil, and returns its counts.
func (l *changeLog) take() (counts map[clientKey]uint32) {
	if l != nil {
		counts, l.counts = l.counts, nil
	}
	return counts
}
