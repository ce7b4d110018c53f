package worker

import (
	"cmp"
	"slices"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/proxy/handover"
)

// listRemainingConns counts the connections that keep this generation running, by the reason why they have
// not moved. The result is nil until the generation retires, and non-nil afterwards.
func (c *components) listRemainingConns() []drain.RemainingConns {
	if !c.sender.IsStarted() {
		return nil
	}
	counts := c.sender.CountConnsByReason()
	counts[handover.ReasonAdminRequest] = int(c.controlServers.connCount.Load())
	return sortRemainingConns(counts)
}

// inferRemainingConns returns activity.Remaining. The ebbgate versions that export handover format 1 do not
// report that field. For a lingering generation of those versions, inferRemainingConns counts every
// connection under handover.ReasonOldVersion.
func inferRemainingConns(activity drain.Activity) []drain.RemainingConns {
	if activity.Remaining != nil || activity.State != admin.Lingering {
		return activity.Remaining
	}
	return sortRemainingConns(map[handover.Reason]int{handover.ReasonOldVersion: activity.Connections})
}

// sortRemainingConns returns the nonzero counts, largest first.
func sortRemainingConns(counts map[handover.Reason]int) []drain.RemainingConns {
	remaining := []drain.RemainingConns{}
	for reason, count := range counts {
		if count > 0 {
			remaining = append(remaining, drain.RemainingConns{Reason: string(reason), Connections: count, Description: reason.Describe()})
		}
	}
	slices.SortFunc(remaining, func(a, b drain.RemainingConns) int {
		return cmp.Or(cmp.Compare(b.Connections, a.Connections), cmp.Compare(a.Reason, b.Reason))
	})
	return remaining
}
