package worker

import (
	"os"
	"sync"
	"sync/atomic"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/migration"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/statedir"
	"github.com/ebbgate/ebbgate/drain/control"
	"github.com/ebbgate/ebbgate/upstream/discovery"
)

// A role switches a generation between leader and follower.
type role struct {
	*components
	leadershipRequests chan leadershipRequest
	followerSessions   sync.WaitGroup // counts the sessions of every leaderState of this generation

	// lastController is the controller of the latest leaderState, for the admin API.
	// After stepDown it is closed, and the API forwards requests to the new leader.
	lastController atomic.Pointer[control.Controller]

	// At most one of these is set. Only the goroutine of Run accesses them.
	leader   *leaderState
	follower *follower
}

func newRole(c *components) *role {
	return &role{components: c, leadershipRequests: make(chan leadershipRequest)}
}

func (r *role) isLeader() bool { return r.leader != nil }

// syncJournal may be called from any goroutine.
func (r *role) syncJournal() { r.lastController.Load().SyncJournal() }

// becomeLeader takes ownership of journalLock and reads the journal. preferConfig
// sets [control.Options.PreferConfig]. The caller then calls leaderState.activate.
func (r *role) becomeLeader(journalLock *os.File, leaderSnapshot ipc.LeaderSnapshot, preferConfig bool) (err error) {
	defer func() {
		if err != nil {
			journalLock.Close()
		}
	}()
	isFirstTime := r.registry == nil
	if isFirstTime {
		if r.registry, err = statedir.Register(r.supervisor.helloResponse.Generation); err != nil {
			return err
		}
	}
	r.pools.StopMirroring()
	controller, err := r.openController(control.Options{
		Config: r.cfg, Pools: r.pools, Registry: r.registry, Self: r.registry.SelfName(), BoundAddresses: r.addresses.Listeners,
		Events: &r.events, Log: r.log, PreferConfig: preferConfig, Reports: leaderSnapshot.Reports,
		Assets: r.assets,
	})
	if err != nil {
		return err
	}
	if isFirstTime {
		r.pools.Restore(leaderSnapshot.Pools)
	}
	r.limits.restore(r.registry.SelfName(), leaderSnapshot.Limits)
	if err := r.publishAdminSocket(); err != nil {
		return err
	}
	listener, err := statedir.ListenLeader()
	if err != nil {
		return err
	}
	if !r.status.isStopping() {
		r.tls.StartMaintenance(leaderSnapshot.TicketKeys)
	}
	r.events.Open(leaderSnapshot.Events)
	r.aggregator.Open(leaderSnapshot.Counters, r.registry.SelfName(), r.counters)
	r.lastController.Store(controller)
	r.leader = &leaderState{
		components: r.components, journalLock: journalLock, listener: listener, controller: controller,
		receiver: migration.NewReceiver(r.proxy, r.log), discovery: discovery.Watch(r.cfg, r.pools, r.log),
		activated: make(chan struct{}), leadershipRequests: r.leadershipRequests, sessions: &r.followerSessions,
	}
	go ipc.Serve(listener, r.leader.serveConn)
	return nil
}

// stepDown ends this generation's leadership, and returns the state for the next leader.
func (r *role) stepDown() *ipc.LeaderSnapshot {
	leaderSnapshot := r.leader.close()
	r.leader = nil
	return leaderSnapshot
}

// becomeFollower calls stepDown, and then starts to follow the next leader.
func (r *role) becomeFollower() *ipc.LeaderSnapshot {
	leaderSnapshot := r.stepDown()
	r.follower = startFollower(r.components)
	return leaderSnapshot
}

// resumeLeadership undoes becomeFollower after a failed upgrade. It reads the journal
// again, because the successor may have acknowledged an operation before it exited.
func (r *role) resumeLeadership(leaderSnapshot ipc.LeaderSnapshot) error {
	r.follower.stop()
	r.follower = nil
	journalLock, err := statedir.ForceLockJournal()
	if err != nil {
		return err
	}
	if err := r.becomeLeader(journalLock, leaderSnapshot, true); err != nil {
		return err
	}
	r.leader.activate()
	return nil
}
