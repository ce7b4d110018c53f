package state

import (
	"cmp"

	"github.com/ebbgate/ebbgate/drain"
)

// ownership is the Owner and the Reason of a drain or a pause, in their stored form.
type ownership struct {
	owner  drain.Owner
	reason string
}

func newOwnership(owner drain.Owner, reason string) ownership {
	owner = drain.ResolveOwner(owner, reason)
	return ownership{owner, owner.EncodeReason(reason)}
}

// merge returns the ownership after a repeated request. If both a roll and an
// operator have requested the operation, the operator owns it, so that no roll cancels it.
func (o ownership) merge(requested ownership) ownership {
	switch {
	case requested.owner == drain.OwnerRoll:
		return o
	case o.owner == drain.OwnerRoll:
		return requested
	}
	return ownership{drain.OwnerOperator, cmp.Or(requested.reason, o.reason)}
}
