package ipc

import (
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/monitor"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/control"
	"github.com/ebbgate/ebbgate/proxy/edgetls"
	"github.com/ebbgate/ebbgate/proxy/stats"
	"github.com/ebbgate/ebbgate/upstream"
)

// A LeaderMessage passes between the leader and a generation that has connected to it. That generation
// is a follower (an older generation) or the leader's successor. Each message sets one main field. A
// field whose comment says "accompanies" may be set in addition.
type LeaderMessage struct {
	// Protocol is optional. Earlier ebbgate versions send it, and no version reads it.
	Protocol int `json:"protocol,omitempty"`

	// Sent by a follower.
	Follow   *FollowRequest        `json:"follow,omitempty"` // the first message
	Events   []drain.Event         `json:"events,omitempty"` // accompanies Report
	Report   *control.StatusReport `json:"report,omitempty"`
	Counters stats.Traffic         `json:"traffic,omitempty"` // accompanies Report
	Limits   *LimitUsage           `json:"limits,omitempty"`

	// Sent by a follower for connection handover. The follower waits for BatchAck before it sends the
	// next batch.
	GroupTypes []byte      `json:"group_types,omitempty"` // the argument of handover.NewDecoder; precedes the first GroupBatch
	GroupBatch *GroupBatch `json:"group_batch,omitempty"`
	ConnBatch  *ConnBatch  `json:"consignment,omitempty"`

	// Sent by a successor that is ready to become the leader.
	LeadershipRequest *struct{} `json:"succeed,omitempty"`

	// Sent by the leader to a follower.
	StateUpdate *control.StateUpdate        `json:"directive,omitempty"`
	Discovery   *upstream.DiscoverySnapshot `json:"listings,omitempty"` // only if FollowRequest.SupportsView is false
	View        *upstream.View              `json:"view,omitempty"`     // accompanies StateUpdate if it has changed

	// Sent by the leader in response to LeadershipRequest.
	LeaderSnapshot *LeaderSnapshot `json:"bequest,omitempty"` // the journal lock has been released
	RefusalReason  string          `json:"refusal,omitempty"`

	// Sent by the leader for connection handover; see package migration.
	HandoverRequest *HandoverRequest `json:"invitation,omitempty"`
	BatchAck        []TransferResult `json:"receipt,omitempty"` // one result for each group or connection in the batch
	// Close is the leader's last message. It guarantees that the leader has sent a BatchAck for every
	// connection that it has adopted.
	Close *struct{} `json:"adjourn,omitempty"`
}

// A FollowRequest registers a follower with the leader.
type FollowRequest struct {
	GenerationName string `json:"holder"`            // the follower's name in the generation registry
	SupportsView   bool   `json:"mirrors,omitempty"` // the follower applies View, and does not need Discovery

	// HandoverFormat is the format that the follower exports. The ebbgate versions that export format
	// 1 omit this field.
	HandoverFormat int `json:"handover_format,omitempty"`
}

// A HandoverRequest asks a follower to send its connections, if it can encode them in Format.
type HandoverRequest struct {
	Format int `json:"format"`
}

// A GroupBatch lists the sizes of several encoded handover.Group values. The encoded groups follow the
// message as its payload. The payload bytes and the message's descriptors are in the order of Groups.
type GroupBatch struct {
	Groups []GroupSize `json:"groups"`
}

// GroupSize is one group's share of the payload and the descriptors of a [GroupBatch].
type GroupSize struct {
	ByteCount int `json:"bytes"`
	FDCount   int `json:"fds"`
}

// A ConnBatch holds client connections in handover format 1. The message's descriptors belong to these
// connections, in order.
type ConnBatch struct {
	FDCounts []int `json:"fds"` // the number of descriptors of each connection
	// States is a gob stream with the state of each connection, including TLS keys.
	States []byte `json:"parcels"`
}

// A TransferResult is the outcome for one group in a [GroupBatch], or one connection in a [ConnBatch].
type TransferResult int

// The numeric values are part of the protocol.
const (
	// TransferRefused means that the leader did not adopt the connection.
	TransferRefused TransferResult = iota
	// TransferAdopted means that the leader now serves the connection.
	TransferAdopted
	// TransferRejectedByConfig means that the leader's config does not allow the connection.
	TransferRejectedByConfig
	// TransferUnknown means that no acknowledgement arrived. It is never sent.
	TransferUnknown
)

// LeaderSnapshot is the in-memory state that a leader passes to the next leader.
// It is not in the journal.
type LeaderSnapshot struct {
	Pools    upstream.Snapshot               `json:"health"`
	Reports  map[string]control.StatusReport `json:"reports,omitempty"` // by generation name
	Events   []drain.Event                   `json:"events,omitempty"`
	Counters monitor.CounterSnapshot         `json:"traffic,omitzero"`
	Limits   *LimitUsage                     `json:"limits,omitempty"` // earlier ebbgate versions omit it

	// TimeLeft is the time until tableflip kills the successor. Earlier ebbgate versions omit it.
	TimeLeft time.Duration `json:"time_left_ns,omitempty"`

	TicketKeys []edgetls.TicketKey `json:"ticket_keys,omitempty"` // secret keys for TLS session tickets
}
