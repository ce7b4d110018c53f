package drain

import "time"

// Activity is the status that a generation reports about itself, for display only.
type Activity struct {
	State       string    `json:"state"`
	Version     string    `json:"version"`
	Started     time.Time `json:"started,omitzero"`
	Connections int       `json:"connections"`
	Requests    int       `json:"requests"`
	Tunnels     int       `json:"tunnels"`
	IO          IOStatus  `json:"io,omitzero"`

	ReplaySpaceUsed int64 `json:"replay_space_used,omitzero"` // in bytes

	// Remaining says why a retired generation is still running. The largest count is first.
	Remaining []RemainingConns `json:"remaining,omitzero"`
}

// IOStatus is a generation's back end for socket I/O. Earlier ebbgate versions do not report it.
type IOStatus struct {
	Backend string `json:"backend"`
	Reason  string `json:"reason"` // explains the choice of Backend to an operator
}

// RemainingConns counts the connections that stay in a retired generation for one reason.
type RemainingConns struct {
	Reason      string `json:"reason"`
	Connections int    `json:"connections"`
	Description string `json:"description"` // explains Reason to an operator
}

// FleetStatus is one member's view of the fleet.
type FleetStatus struct {
	Name    string         `json:"name"`
	Member  string         `json:"member"`          // the member that produced this status
	Error   string         `json:"error,omitempty"` // why Member cannot read the member list
	Members []MemberStatus `json:"members"`
}

// MemberStatus is the status of a fleet member, according to its last report.
type MemberStatus struct {
	Name       string `json:"name"`
	State      string `json:"state"`
	Version    string `json:"version"`
	Generation int    `json:"generation"`
	InFlight   int    `json:"in_flight"` // requests to drained upstreams and paused pools

	IO IOStatus `json:"io,omitzero"` // of the serving generation
}

// The values of MemberStatus.State.
const (
	MemberCurrent = "current"
	MemberBehind  = "behind" // the member has not applied the latest state
	MemberSilent  = "silent" // the member's etcd lease has expired
)

// Forgotten is the result of removing a member from the fleet with "ebbgate fleet forget".
type Forgotten struct {
	Member string `json:"member"`
}
