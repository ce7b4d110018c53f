package worker

import (
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/proxy"
)

// servers is the interface through which a lifecycle controls the proxy, the admin API and the
// monitor. [*components] implements it.
type servers interface {
	disableKeepAlive()
	// shutDownProxy stops accepting, and aborts the requests still in flight at deadline.
	shutDownProxy(deadline time.Time)
	// stopAccepting closes all listeners. controlIdle is closed when the admin API
	// and the monitor have no request left.
	stopAccepting() (controlIdle <-chan struct{})
	stopCertificateRenewal()
	startHandover() (initialTransferDone <-chan struct{})
	getConnectionCounts() (movedCount int, remaining proxy.Stats)
	removeAdminSocket()
	removeReplacedAdminSocket()
	reopenAccessLog()
	recordProcessEvent(message string)
}

// A roleSwitcher changes a generation between leader and follower. [*role] implements it.
type roleSwitcher interface {
	isLeader() bool
	syncJournal()
	becomeFollower() *ipc.LeaderSnapshot
	resumeLeadership(leaderSnapshot ipc.LeaderSnapshot) error
}

// A successorStarter runs the next generation's process. [*upgrader] implements it.
type successorStarter interface {
	startSuccessor() error
	stop()
}

// A leadershipRequest is a successor's pending request. Calling it sends the response.
type leadershipRequest func(response ipc.LeaderMessage)
