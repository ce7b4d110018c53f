package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/internal/sets"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	// RollbackGrace is how long the retained assets of a release are still served after that release
	// is rolled back. The page loads that are in progress finish in that time.
	RollbackGrace = 1500 * time.Millisecond
	// maxAssetPurges limits the purges that the state stores for each pool.
	maxAssetPurges = 16
)

// FindAssetPurge returns the first purge that the deploy has caused.
func (c ChangesByPool) FindAssetPurge(deploy drain.Deploy) (_ upstream.AssetPurge, isFound bool) {
	for _, purge := range c[deploy.Pool].AssetPurges {
		if purge.Number == deploy.ID {
			return purge, true
		}
	}
	return upstream.AssetPurge{}, false
}

// purgeAllAssets is called when the traffic shifts. It adds two purges, which replace all earlier
// ones.
//
// The first purge drops every retained copy that was fetched before the shift.
//
// The second purge drops the copies that the removed members supply later. Those members still get
// requests until every generation and fleet member has applied the shift. See
// endPurgeOfRemovedMembers.
func (c ChangesByPool) purgeAllAssets(deploy *drain.Deploy) (logEntry string) {
	purges := []upstream.AssetPurge{{Number: deploy.ID, Until: deploy.Since, EffectiveAt: deploy.Since}}
	if removed := sets.RemoveSchemes(deploy.RemovedMembers()); len(removed) > 0 {
		purges = append(purges, upstream.AssetPurge{Number: deploy.ID, Members: removed, Until: deploy.Until, EffectiveAt: deploy.Since})
	}
	c.setAssetPurges(deploy.Pool, purges)
	return fmt.Sprintf("%s purged the retained assets", deploy)
}

// endPurgeOfRemovedMembers is called when the deploy finishes. It sets Until to the current time in
// the second purge that purgeAllAssets created. That purge would otherwise last until the drain's
// deadline, and a removed address may become a member again before then.
func (c ChangesByPool) endPurgeOfRemovedMembers(deploy *drain.Deploy) {
	purges := slices.Clone(c[deploy.Pool].AssetPurges)
	index := slices.IndexFunc(purges, func(p upstream.AssetPurge) bool { return p.Number == deploy.ID && len(p.Members) > 0 })
	if deploy.PurgeAssets && deploy.Shifted && index >= 0 {
		purges[index].Until = time.Now()
		c.setAssetPurges(deploy.Pool, purges)
	}
}

// purgeUnshiftedRelease is called for the rollback of a deploy that has not shifted the traffic. A
// repeated rollback adds no purge.
func (s *Desired) purgeUnshiftedRelease(pool *config.Pool, deploy *drain.Deploy) (changeLog []string) {
	if _, isFound := s.PoolChanges.FindAssetPurge(*deploy); isFound {
		return nil
	}
	s.purgeReleaseAssets(deploy, deploy, deploy.AddedMembers(), s.listOldSet(pool))
	return []string{fmt.Sprintf("a rollback purged the retained assets of %s", deploy)}
}

// purgeReleaseAssets drops the copies that members have supplied since undoneDeploy started. It also
// drops those of the canaries that failed directly before undoneDeploy. They may have run the same
// build, and an asset that has a copy is not recorded again. The copies from restoredMembers stay.
//
// The purge takes effect RollbackGrace after the start of deploy's current phase.
func (s *Desired) purgeReleaseAssets(deploy, undoneDeploy *drain.Deploy, members, restoredMembers []config.Address) {
	releaseStart := undoneDeploy.Start
	for _, failed := range s.Deploys.listFailedCanariesBefore(undoneDeploy) {
		members, releaseStart = slices.Concat(members, sets.Subtract(failed.AddedMembers(), members)), failed.Start
	}
	if members = sets.Subtract(members, restoredMembers); len(members) == 0 { // a purge without members would cover all copies
		return
	}
	end := deploy.Since.Add(RollbackGrace)
	purges := append(slices.Clone(s.PoolChanges[deploy.Pool].AssetPurges), upstream.AssetPurge{
		Number: deploy.ID, Members: sets.RemoveSchemes(members), Since: releaseStart, Until: end, EffectiveAt: end,
	})
	if len(purges) > maxAssetPurges {
		// The oldest purge is deleted, but a fleet member that was down may not have applied it. The
		// oldest remaining purge is therefore extended to cover all earlier copies.
		purges = purges[1:]
		purges[0].Members, purges[0].Since = nil, time.Time{}
	}
	s.PoolChanges.setAssetPurges(deploy.Pool, purges)
}

func (c ChangesByPool) setAssetPurges(pool string, purges []upstream.AssetPurge) {
	changes := c[pool]
	changes.AssetPurges = purges
	c[pool] = changes
}
