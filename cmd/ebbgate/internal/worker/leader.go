package worker

import (
	"maps"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/migration"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/statedir"
	"github.com/ebbgate/ebbgate/drain/control"
	"github.com/ebbgate/ebbgate/upstream/discovery"
)

// A leaderState holds the resources that a generation owns only while it is the leader. If an upgrade
// fails after leadership was transferred, the generation creates a new leaderState.
type leaderState struct {
	*components
	journalLock        *os.File
	listener           net.Listener // for followers and the successor
	controller         *control.Controller
	receiver           *migration.Receiver
	discovery          *discovery.Watcher
	activated          chan struct{} // closed by activate
	leadershipRequests chan<- leadershipRequest

	sessionsMu sync.Mutex
	sessions   *sync.WaitGroup // counts followers' connections; nil after close
}

// activate starts the controller, and lets followers mirror this generation and hand over their
// connections. Call it only after the last step of the upgrade that can fail.
func (l *leaderState) activate() {
	go l.controller.Run()
	close(l.activated)
}

// close stops the leader's work, releases the journal lock, and returns the state
// for the next leader.
func (l *leaderState) close() *ipc.LeaderSnapshot {
	statedir.RemoveLeaderSocket()
	l.listener.Close()
	l.sessionsMu.Lock()
	l.sessions = nil
	l.sessionsMu.Unlock()
	l.receiver.Close() // before the controller takes its final report
	l.discovery.Stop()
	leaderSnapshot := &ipc.LeaderSnapshot{Reports: l.controller.Close(), Pools: l.pools.Snapshot(), Events: l.events.Close(), TicketKeys: l.tls.StopMaintenance()}
	leaderSnapshot.Counters = l.aggregator.Close(slices.Collect(maps.Keys(leaderSnapshot.Reports)))
	leaderSnapshot.Limits = l.limits.takeSnapshot(l.registry.SelfName())
	l.journalLock.Close()
	return leaderSnapshot
}

// serveConn serves one connection from a follower or the successor.
func (l *leaderState) serveConn(conn *ipc.LeaderConn) {
	request, _ := conn.Receive() // after an error, no field is set
	switch {
	case request.LeadershipRequest != nil:
		l.forwardLeadershipRequest(conn)
	case request.Follow != nil:
		l.serveFollower(conn, *request.Follow)
	default:
		conn.Close()
	}
}

// forwardLeadershipRequest passes the request to lifecycle.run, and takes ownership of conn.
func (l *leaderState) forwardLeadershipRequest(conn *ipc.LeaderConn) {
	respond := func(response ipc.LeaderMessage) {
		defer conn.Close()
		_ = conn.Send(response) // the upgrader reports a successor that has exited
	}
	select {
	case l.leadershipRequests <- respond:
	case <-l.controller.Closed():
		conn.Close()
	}
}

// serveFollower takes ownership of conn.
func (l *leaderState) serveFollower(conn *ipc.LeaderConn, request ipc.FollowRequest) {
	defer conn.Close()
	l.sessionsMu.Lock()
	sessions := l.sessions
	if sessions != nil {
		sessions.Add(1)
		defer sessions.Done()
	}
	l.sessionsMu.Unlock()
	if sessions != nil {
		handover := l.receiver.NewSession(conn, request.HandoverFormat)
		(&followerSession{leader: l, conn: conn, handover: handover, disconnected: make(chan struct{})}).run(request)
	}
}
