package control

import (
	"context"

	"github.com/ebbgate/ebbgate/drain/fleet"
	"github.com/ebbgate/ebbgate/drain/state"
)

// A store holds the desired state and commits changes to it. A standalone gateway uses
// a journalStore. A fleet member uses a fleetStore, which shares the state through etcd.
type store interface {
	// getState returns the applied state. The caller must not modify it.
	getState() *state.Desired
	// update calls edit on a copy of the state. It stores the result durably and then
	// applies it. It calls edit again if another member has changed the state in the meantime.
	update(edit state.Edit) error
	// updateLocal is like update, but for the drains that only this gateway has. It does not call
	// etcd.
	updateLocal(edit state.Edit) error

	// isShared reports whether other gateways share the state.
	isShared() bool
	// readView returns the progress of the gateways that share the state.
	readView() fleet.View
	// getCachedView is like readView, but does not call etcd. isCached is false unless a recent
	// readView has filled the cache.
	getCachedView() (_ fleet.View, isCached bool)
	// waitForLeaseExpiry returns nil when member has stopped renewing its lease.
	waitForLeaseExpiry(ctx context.Context, member string) error
	// forgetMember removes a gateway whose lease has expired.
	forgetMember(member string) error
}

func updateLocalOrShared(s store, isLocal bool, edit state.Edit) error {
	if isLocal {
		return s.updateLocal(edit)
	}
	return s.update(edit)
}
