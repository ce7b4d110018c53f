package upstream

import (
	"slices"

	"github.com/ebbgate/ebbgate/config"
)

// DeployState describes a pool's deploys for the store of retained assets.
type DeployState struct {
	Purges    []AssetPurge // must not be modified
	IsStaging bool         // a canary or a preview runs beside the regular upstreams
}

// GetDeployState may block while the overrides or a discovery result are being applied.
func (p *Pool) GetDeployState() DeployState {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	overrides := p.getOverrides()
	return DeployState{Purges: overrides.AssetPurges, IsStaging: overrides.Staging.getsRequests()}
}

// ListMembers returns the pool's members.
func (p *Pool) ListMembers() []config.Address {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.members)
}

// ListMembers returns the members, without scheme, that resolve to u.
func (u *Upstream) ListMembers() (members []config.Address) {
	u.pool.mu.Lock()
	defer u.pool.mu.Unlock()
	for _, member := range u.members {
		members = append(members, member.WithoutScheme())
	}
	return members
}
