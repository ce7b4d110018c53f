package control

import (
	"math"
	"slices"
	"sync"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/fleet"
	"github.com/ebbgate/ebbgate/drain/preview"
	"github.com/ebbgate/ebbgate/drain/state"
	"github.com/ebbgate/ebbgate/drain/usage"
	"github.com/ebbgate/ebbgate/upstream"
)

// A progressReader computes the progress that the admin API and the member report show.
// It reads the Tracker, the desired state and the pools, and changes none of them.
type progressReader struct {
	config   *config.Config
	pools    *upstream.Set
	tracker  *Tracker
	getState func() *state.Desired
	assets   AssetStore // may be nil
	linker   preview.Linker

	socketPaths    usage.SocketPathCache
	prunedRemovals removalHistory
}

// listDrains returns this gateway's progress with each drain, oldest first.
func (r *progressReader) listDrains() ([]drain.Progress, error) {
	snapshot, err := r.tracker.takeSnapshot()
	return r.addUsages(snapshot.drains...), err
}

// addUsages sets UsedBy and SafeToStop in the completed drains, in place, and returns drains.
func (r *progressReader) addUsages(drains ...drain.Progress) []drain.Progress {
	getIndex := sync.OnceValue(r.buildUsageIndex)
	for i, p := range drains {
		if p.Done {
			resolved := slices.Concat(p.Resolved, r.pools.GetResolvedAddresses(p.Target))
			drains[i] = p.WithUsages(getIndex().FindUsages(p.Order, resolved))
		}
	}
	return drains
}

// buildUsageIndex reads every upstream of every pool, so callers build it only when they need it.
func (r *progressReader) buildUsageIndex() usage.Index {
	index := usage.NewIndex(r.config, r.pools.Status(), r.getState().Drains, &r.socketPaths)
	for _, olderUsage := range r.tracker.listOlderUsages() {
		index.AddUsage(olderUsage)
	}
	return index
}

// hasCopiesToPurge reports whether this gateway has retained assets that the deploy's purge covers.
func (r *progressReader) hasCopiesToPurge(deploy drain.Deploy) bool {
	purge, isFound := r.getState().PoolChanges.FindAssetPurge(deploy)
	return isFound && r.assets != nil && r.assets.HasCopies(deploy.Pool, purge)
}

// aggregateDrains replaces this gateway's progress in drains with the progress of all fleet members,
// and returns drains.
func aggregateDrains(view fleet.View, drains []drain.Progress) []drain.Progress {
	for i, p := range drains {
		drains[i] = view.AggregateDrain(p)
	}
	return drains
}

// buildMemberReport returns this gateway's progress with the operations that its fleet shares.
func (r *progressReader) buildMemberReport() (fleet.MemberReport, error) {
	desired := r.getState() // must be read first, so that the progress is at least as recent as this serial
	report := fleet.MemberReport{Serial: desired.Fleet.Serial, Operations: map[uint64]fleet.OperationProgress{}}
	drains, err := r.listDrains()
	if err != nil {
		return report, err
	}
	for _, p := range drains {
		if p.Local {
			continue
		}
		if !p.Done {
			p.Took = 0 // otherwise every report would differ from the previous one
		}
		p.Took = drain.Seconds(math.Ceil(float64(p.Took)*1e3) / 1e3) // equal values compress well
		report.Operations[p.Number] = fleet.OperationProgress{
			IsDone: p.Done, InFlight: p.InFlight, Outcome: p.Outcome, Until: p.Until, UsedBy: p.UsedBy,
			IsListed: p.Discovered && !r.tracker.isDeregistered(p.Order),
		}
	}
	pauses, err := r.tracker.listPauses()
	for _, p := range pauses {
		report.Operations[p.Number] = fleet.OperationProgress{IsDone: p.Done, InFlight: p.InFlight, QueuedCount: p.Held, Until: p.Until}
	}
	sumSamples := r.tracker.newSampleReader()
	for _, deploy := range desired.Deploys {
		if reasons, isChecked := r.tracker.getUnreadyReasons(deploy.ID); isChecked && deploy.Phase == drain.Checking {
			report.Operations[deploy.ID] = fleet.OperationProgress{IsDone: len(reasons) == 0, UnreadyReason: fleet.SummarizeReasons(reasons)}
		} else if deploy.Phase == drain.Baking {
			report.Operations[deploy.ID] = fleet.OperationProgress{Canary: new(sumSamples(deploy.ID))}
		} else if !deploy.IsFinished() && r.hasCopiesToPurge(deploy) {
			report.Operations[deploy.ID] = fleet.OperationProgress{HasCopiesToPurge: true}
		}
	}
	return report, err
}
