package upstream

import (
	"fmt"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream/dnscache"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// The types in this file are part of the handover format. gob encodes their field names, so the names
// must not change.

// LeaseSnapshot is the state of a [Lease] whose request is handed over to another process.
type LeaseSnapshot struct {
	Pool string // the pool's name in the serving generation

	// These fields identify the upstream of the current or last attempt. They are zero before the
	// first attempt.
	Address   config.Address // the resolved address, with its scheme
	Member    config.Address // the pool member that resolved to Address
	IsStandby bool           // the upstream is in PoolOverrides.Standby

	Request *RequestSnapshot // nil in handover format 1, in which an attempt is always in progress
}

// RequestSnapshot is the part of a LeaseSnapshot that handover format 1 does not have.
type RequestSnapshot struct {
	RetryPool     string        // the pool for later attempts, by its name in the serving generation
	TemporaryPool *PoolSnapshot // nil if the serving generation is known to have RetryPool

	Sequence  uint64
	MoveCount uint32
	Tried     []ID
	Preferred *ID
	Affinity  AffinitySnapshot
	Release   *ReleaseSnapshot
	Canary    CanarySnapshot
	Wait      WaitSnapshot
	Attempt   *AttemptSnapshot // nil unless an attempt is in progress

	origin snapshotOrigin
}

// snapshotOrigin has the names of a snapshot's pools in the process that took the snapshot. gob does
// not encode it. It is therefore available only when that process adopts its own snapshot after a
// failed transfer.
type snapshotOrigin struct {
	set             *Set
	pool, retryPool string
}

// ID identifies an upstream within its pool, in any process.
type ID struct {
	Address   config.Address
	Member    config.Address
	IsStandby bool
}

// AttemptSnapshot is the state of an attempt that is in progress.
type AttemptSnapshot struct {
	AcquiredAt     monotime.Instant
	Status         int // zero before the final response
	IsStreaming    bool
	IsSlowDownload bool

	// These fields describe the upstream, for a process whose config does not list it.
	OtherMembers   []config.Address // the members other than LeaseSnapshot.Member that resolve to it
	Role           string           // a value of deployRoleNames
	ReconnectSince monotime.Instant
}

// WaitSnapshot is a request's state in the queue.
type WaitSnapshot struct {
	// TimeLeft is the unused part of hold.timeout at WaitingSince, and can be negative. A request keeps
	// it even if the new config has another hold.timeout.
	TimeLeft         time.Duration
	PacedTime        time.Duration
	WaitingSince     monotime.Instant // zero unless the last Acquire returned ErrQueued
	TimeoutResumesAt monotime.Instant // zero unless a pause has ended; see resumeGrace

	IsQueued           bool // also true if the request has not accepted its grant
	IsPaced            bool
	IsInDispatchWindow bool
	WasUnsent          bool
}

// AffinitySnapshot is a request's hash key or cookie token.
type AffinitySnapshot struct {
	HasKey     bool
	Key        uint64
	Token      []byte
	TokenOwner *ID // the upstream that Token selects; tokens change with the pool's name or secret
}

// ReleaseSnapshot is a request's pin, preview and asset misses.
type ReleaseSnapshot struct {
	Request      ReleaseRequest
	DrawnPin     ReleasePin
	Missed       []ReleaseKeySnapshot
	Claimed      []ID
	IsClaimValid bool // the last claimed upstream has not changed its rank
}

// ReleaseKeySnapshot identifies a release that has missed an asset.
type ReleaseKeySnapshot struct {
	Role        string // a value of deployRoleNames
	EnteredAt   int64
	IsUnordered bool
}

// CanarySnapshot records what a canary's statistics have counted of a request. The statistics of all
// generations are added up, so each event is counted in only one of them.
type CanarySnapshot struct {
	Number      uint64 // zero unless the running canary has counted an attempt
	IsNewSet    bool
	ClientGroup uint8
	Group       uint8

	IsCounting    bool
	IsWaiting     bool
	IsWarmUp      bool
	IsClientError bool
}

// PoolSnapshot describes a pool that the adopting process may not have in its config.
type PoolSnapshot struct {
	Config    config.Pool      // without members, discovery and health checks
	Upstreams []ID             // at most maxSnapshotUpstreams, in order of preference
	ExpiresAt monotime.Instant // see poolSnapshotLifetime
}

// deployRoleNames has the encoded form of each deployRole.
var deployRoleNames = [...]string{roleRegular: "", roleStaged: "staged", roleCanary: "canary", rolePreview: "preview", roleStandby: "standby"}

// parseDeployRole returns roleRegular for an unknown name.
func parseDeployRole(name string) deployRole {
	return deployRole(max(slices.Index(deployRoleNames[:], name), 0))
}

// HasAttempt reports whether the request is counted on an upstream.
func (s *LeaseSnapshot) HasAttempt() bool { return s.Request == nil || s.Request.Attempt != nil }

func (s *LeaseSnapshot) getUpstreamID() ID { return ID{s.Address, s.Member, s.IsStandby} }

// Validate returns an error for a snapshot that [Lease.Snapshot] cannot have produced.
func (s *LeaseSnapshot) Validate() error {
	r := s.Request
	if r == nil {
		return nil
	}
	if group := max(r.Canary.Group, r.Canary.ClientGroup); group > clientGroupCount {
		return fmt.Errorf("invalid lease state: canary group %d is above %d", group, clientGroupCount)
	}
	var err error
	if r.Attempt != nil {
		err = validateResolved(s.getUpstreamID())
	}
	if r.TemporaryPool != nil && err == nil {
		err = validateResolved(r.TemporaryPool.Upstreams...)
	}
	return err
}

// validateResolved returns an error if one of ids cannot be dialed without a DNS lookup.
func validateResolved(ids ...ID) error {
	for _, id := range ids {
		if id.Address.Path == "" && len(dnscache.GetStaticAddrs(id.Address.Host)) == 0 {
			return fmt.Errorf("invalid lease state: upstream %q is not a resolved address", id.Address.String())
		}
	}
	return nil
}

// getID returns u's ID. The caller holds the mutex of u's pool.
func getID(u *Upstream) ID { return ID{u.identity.address, u.members[0], u.identity.isStandby} }

func (id ID) toIdentity() identity {
	return newIdentity(id.Address, id.Member).withStandby(id.IsStandby)
}
