// Package migration implements connection handover between processes. After an upgrade, each retired
// generation sends its open connections to the leader (the serving generation).
//
// Connections move in groups. Client connections are in one group if their requests share HTTP/2
// upstream connections. Package proxy exports and imports the state of each group.
//
//	Sender (retired generation)                 Session (leader)
//	                      --- FollowRequest --->  states the sender's format
//	                      <-- HandoverRequest --  SendRequest
//	                      ----- GroupTypes ---->
//	proxy.Server.StartHandover
//	sendQueue.enqueue, for each group
//	batch.send            ----- GroupBatch ---->  HandleMessage: proxy.Server.ImportGroup
//	Commit or Rollback    <------ BatchAck -----
//
// A sender exports only the handover format of its own ebbgate version. A leader imports its own format
// and format 1. Format 1 has no groups: it arrives as a ConnBatch, which lists single connections.
//
// The package guarantees:
//
//   - Drains never miss a stream. The receiver starts to count a stream before it sends the
//     acknowledgement, and the sender stops counting the stream only after the acknowledgement.
//   - Two processes never serve one connection. The sender resumes a group only with proof that the
//     receiver did not adopt it. The proof is a batch that was not sent, an acknowledgement that
//     refuses the group, or a Close message in place of the acknowledgement. If the socket closes
//     without an acknowledgement or a Close message, the sender closes its descriptors for the batch.
package migration

import (
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/failpoint"
	"github.com/ebbgate/ebbgate/proxy/handover"
)

// Format returns the version of the connection state that this process exports.
func Format() int { return handover.Format + failpoint.HandoverFormatOffset }
