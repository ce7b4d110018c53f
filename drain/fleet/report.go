package fleet

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/upstream"
)

// A Member is one gateway of the fleet.
type Member struct {
	Name string
	// IsLeaseExpired is set if the member has stopped renewing its lease. It has either
	// crashed, or lost its connection to etcd while it continues to serve.
	IsLeaseExpired bool
	Report         MemberReport
	// HasLeft is set for the final report of a gateway that has left the fleet. Such an
	// entry has no Name, and no operation waits for it.
	HasLeft bool
}

// A MemberReport is a member's progress over all its generations. Each report replaces
// the previous one. The JSON field names are a stored format.
type MemberReport struct {
	Version    string                       `json:"version,omitempty"`
	Generation int                          `json:"generation,omitempty"`
	IO         drain.IOStatus               `json:"io,omitzero"`
	Serial     uint64                       `json:"serial"`           // the Serial of the State that the member has applied
	Operations map[uint64]OperationProgress `json:"shares,omitempty"` // by the number of the drain, pause or deploy
	// StateFormat is the newest storage format of the State that the member can read. Zero means
	// format 1.
	StateFormat int `json:"state_format,omitempty"`
}

// OperationProgress is one member's progress with a drain, a pause or a deploy.
type OperationProgress struct {
	IsDone      bool          `json:"done,omitempty"` // for a deploy: the new set is healthy
	InFlight    int           `json:"in_flight,omitempty"`
	QueuedCount int           `json:"held,omitempty"`
	Outcome     drain.Outcome `json:"outcome,omitzero"`
	Until       time.Time     `json:"until,omitzero"` // when the operation expires on this member
	// IsListed applies to the drain of a discovered target. It becomes false when the drain is
	// complete and the member's service discovery no longer lists the target.
	IsListed      bool              `json:"listed,omitempty"`
	UnreadyReason string            `json:"unready,omitempty"` // why a deploy's new set is not healthy
	Canary        *upstream.Samples `json:"canary,omitempty"`
	UsedBy        []drain.Usage     `json:"used_by,omitempty"`
	// HasCopiesToPurge is set for a deploy if the member has retained assets that the deploy purges.
	HasCopiesToPurge bool `json:"copies_to_purge,omitempty"`
}

// HasCompletionChange reports whether r differs from previous in Serial, in its set of operations, or
// in the IsDone of an operation. Other members wait for these changes. All other fields are
// statistics.
func (r MemberReport) HasCompletionChange(previous MemberReport) bool {
	hasSameCompletion := func(a, b OperationProgress) bool { return a.IsDone == b.IsDone }
	return r.Serial != previous.Serial || !maps.EqualFunc(r.Operations, previous.Operations, hasSameCompletion)
}

// GetFinalCounts returns the part of r that is still needed after the member has left. It keeps an
// operation only if the operation has a non-zero request count or has canary samples.
func (r MemberReport) GetFinalCounts() MemberReport {
	final := MemberReport{Serial: r.Serial, Operations: map[uint64]OperationProgress{}}
	for number, progress := range r.Operations {
		if progress.Outcome.Took = 0; progress.Outcome != (drain.Outcome{}) || progress.Canary != nil {
			final.Operations[number] = OperationProgress{IsDone: true, Outcome: progress.Outcome, Canary: progress.Canary}
		}
	}
	return final
}

// maxReportedReasons limits the size of a report when a deploy has thousands of unhealthy upstreams.
const maxReportedReasons = 10

// SummarizeReasons joins the first reasons into a value for OperationProgress.UnreadyReason.
func SummarizeReasons(reasons []string) string {
	if omittedCount := len(reasons) - maxReportedReasons; omittedCount > 0 {
		return fmt.Sprintf("%s; and %d more", strings.Join(reasons[:maxReportedReasons], "; "), omittedCount)
	}
	return strings.Join(reasons, "; ")
}
