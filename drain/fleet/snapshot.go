package fleet

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/canary"
	"github.com/ebbgate/ebbgate/upstream"
)

// ConfirmationTimeout is how long to wait for a member's report after a drain's deadline. It is longer
// than [drain.KillGrace], which the member may need to kill one of its generations.
const ConfirmationTimeout = 2 * drain.KillGrace

// SnapshotOptions describe the member that takes a Snapshot.
type SnapshotOptions struct {
	FleetName string
	Self      string // this member's name
	Serial    uint64 // the Serial of the State that this member has applied
	// IsOverdue reports whether this member has waited ConfirmationTimeout after the drain's deadline.
	IsOverdue func(drain.Order) bool
}

// A Snapshot is the [View] of the member reports that were last read from etcd.
//
// A Snapshot never overlooks a member that could still use a drained upstream. This member's own
// report is read from etcd too. If that report confirms an operation, the Snapshot is newer than the
// operation. A member that is missing from the Snapshot must have joined later, so it read the
// operation before it served requests.
type Snapshot struct {
	options      SnapshotOptions
	members      []Member
	finalReports []MemberReport // the reports of the members that have left
	err          error          // why the members could not be read
}

// NewSnapshot creates a Snapshot from the results of [Session.ListMembers].
func NewSnapshot(options SnapshotOptions, members []Member, err error) *Snapshot {
	s := &Snapshot{options: options, err: err}
	for _, member := range members {
		if member.HasLeft {
			s.finalReports = append(s.finalReports, member.Report)
		} else {
			s.members = append(s.members, member)
		}
	}
	if !slices.ContainsFunc(s.members, func(member Member) bool { return member.Name == options.Self }) {
		s.members = append(s.members, Member{Name: options.Self})
	}
	return s
}

// sumProgress adds up the members' progress with the operation that has that number. until is when the
// operation expires. pending lists the members that have not finished. If the leases of all those
// members have expired, unconfirmed equals pending. Otherwise unconfirmed is nil.
func (s *Snapshot) sumProgress(number uint64, until time.Time) (sum OperationProgress, pending, unconfirmed []string) {
	for _, report := range s.finalReports {
		sum.Outcome.Add(report.Operations[number].Outcome)
	}
	hasPendingMemberWithLease := false
	for _, member := range s.members {
		progress := member.Report.Operations[number]
		sum.InFlight += progress.InFlight
		sum.QueuedCount += progress.QueuedCount
		sum.Outcome.Add(progress.Outcome)
		sum.UsedBy = append(sum.UsedBy, progress.UsedBy...)
		// The operation may have been extended. A member that still has the earlier expiry would use
		// the upstream again too soon, so it counts as pending. progress.Until comes from the member's
		// own clock, so it is compared only if the member has not applied the latest state.
		hasFullDuration := member.Report.Serial >= s.options.Serial || progress.Until.IsZero() || !until.IsZero() && !progress.Until.Before(until)
		if !progress.IsDone || !hasFullDuration {
			pending, hasPendingMemberWithLease = append(pending, "member "+member.Name), hasPendingMemberWithLease || !member.IsLeaseExpired
		}
	}
	if s.err != nil {
		pending = []string{fmt.Sprintf("the fleet (%v)", s.err)}
	}
	if sum.IsDone = len(pending) == 0; !hasPendingMemberWithLease {
		unconfirmed = pending
	}
	return sum, pending, unconfirmed
}

// AggregateDrain implements [View]. A drain is complete in the fleet when every
// member has reported it complete.
func (s *Snapshot) AggregateDrain(local drain.Progress) drain.Progress {
	if local.Local {
		return local
	}
	sum, pending, unconfirmed := s.sumProgress(local.Number, local.Until)
	if !sum.IsDone {
		sum.Outcome.Took = drain.Since(local.Start)
		if s.options.IsOverdue(local.Order) {
			unconfirmed = pending
		}
	}
	total := drain.Progress{Order: local.Order, Outcome: sum.Outcome, Done: sum.IsDone, InFlight: sum.InFlight, Waiting: pending, Unconfirmed: unconfirmed}
	return total.WithUsages(slices.Concat(local.UsedBy, sum.UsedBy))
}

// AggregatePause implements [View].
func (s *Snapshot) AggregatePause(p drain.PauseProgress) drain.PauseProgress {
	if p.Paused {
		var sum OperationProgress
		sum, p.Waiting, p.Unconfirmed = s.sumProgress(p.Number, p.Until)
		p.Done, p.InFlight, p.Held = sum.IsDone, sum.InFlight, sum.QueuedCount
	}
	return p
}

// AggregateSamples implements [View].
func (s *Snapshot) AggregateSamples(deployID uint64, sum upstream.Samples) upstream.Samples {
	for _, member := range s.members {
		if member.Name != s.options.Self {
			sum = canary.AddSamples(sum, member.Report.Operations[deployID].Canary)
		}
	}
	for _, report := range s.finalReports {
		sum = canary.AddSamples(sum, report.Operations[deployID].Canary)
	}
	return sum
}

// ListUnreadyReasons implements [View]. It skips a member whose lease has expired. That
// member continues to use the old set, and the drain of the old set stays unconfirmed.
func (s *Snapshot) ListUnreadyReasons(deployID uint64) (reasons []string) {
	if s.err != nil {
		return []string{s.err.Error()}
	}
	for _, member := range s.members {
		switch progress := member.Report.Operations[deployID]; {
		case progress.IsDone || member.IsLeaseExpired || member.Name == s.options.Self:
		case progress.Canary != nil: // an earlier ebbgate version reads a preview as phase Baking, so it reports no health
		case progress.UnreadyReason == "":
			reasons = append(reasons, "member "+member.Name+" has not reported a health check yet")
		default:
			reasons = append(reasons, "at member "+member.Name+", "+progress.UnreadyReason)
		}
	}
	return reasons
}

// MayHaveCopiesToPurge implements [View]. A member that has not applied the latest state may not have
// read the purge yet.
func (s *Snapshot) MayHaveCopiesToPurge(deployID uint64) bool {
	return slices.ContainsFunc(s.members, func(member Member) bool {
		return member.Report.Operations[deployID].HasCopiesToPurge || member.Report.Serial < s.options.Serial
	})
}

// IsDeregistered implements [View]. Each member receives updates from service discovery
// independently. A member whose lease has expired is skipped once its report is overdue.
func (s *Snapshot) IsDeregistered(d drain.Order) bool {
	isOverdue := time.Since(d.Deadline) > ConfirmationTimeout
	return !slices.ContainsFunc(s.members, func(member Member) bool {
		progress := member.Report.Operations[d.Number]
		return (!progress.IsDone || progress.IsListed) && (!member.IsLeaseExpired || !isOverdue)
	})
}

// IsPartial implements [View].
func (s *Snapshot) IsPartial() bool { return s.err != nil }

// GetStatus implements [View].
func (s *Snapshot) GetStatus() *drain.FleetStatus {
	status := &drain.FleetStatus{Name: s.options.FleetName, Member: s.options.Self, Members: []drain.MemberStatus{}}
	if s.err != nil {
		status.Error = s.err.Error()
		return status
	}
	for _, member := range s.members {
		status.Members = append(status.Members, s.getMemberStatus(member))
	}
	return status
}

func (s *Snapshot) getMemberStatus(member Member) drain.MemberStatus {
	status := drain.MemberStatus{
		Name: member.Name, State: drain.MemberCurrent, Version: member.Report.Version, Generation: member.Report.Generation, IO: member.Report.IO,
	}
	for _, progress := range member.Report.Operations {
		status.InFlight += progress.InFlight
	}
	if member.IsLeaseExpired {
		status.State = drain.MemberSilent
	} else if member.Report.Serial < s.options.Serial {
		status.State = drain.MemberBehind
	}
	return status
}
