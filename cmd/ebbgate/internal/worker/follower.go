package worker

import (
	"context"
	"sync"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/migration"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/statedir"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/control"
	"github.com/ebbgate/ebbgate/upstream/backoff"
	"github.com/ebbgate/ebbgate/upstream/notify"
)

// finalReportTimeout bounds the delivery of a follower's final report. If the final report is not
// delivered, the requests in the previous report count as aborted.
const finalReportTimeout = 500 * time.Millisecond

// redialBackoff sets the delay between attempts to connect to the leader. During an upgrade, there is
// no leader for a few milliseconds. After the supervisor crashes, there is no leader until the gateway
// is restarted.
var redialBackoff = backoff.Exponential{Min: time.Millisecond, Max: 50 * time.Millisecond}

// A follower keeps an older generation connected to the leader. It applies the
// leader's operations, pool members and health results to this generation's pools,
// reports their progress, and runs the [migration.Sender] on the same connection.
type follower struct {
	*components
	cancel               context.CancelFunc
	finalReportRequested chan struct{} // closed to request the final report
	done                 chan struct{} // closed when run returns
	sharingGroup         sync.WaitGroup
}

func startFollower(c *components) *follower {
	ctx, cancel := context.WithCancel(context.Background())
	f := &follower{components: c, cancel: cancel, finalReportRequested: make(chan struct{}), done: make(chan struct{})}
	go f.run(ctx)
	f.sharingGroup.Go(func() { c.shareSlotsUntilMoved(ctx) })
	return f
}

// stop returns when no more state updates will be applied.
func (f *follower) stop() {
	f.cancel()
	<-f.done
	f.sharingGroup.Wait()
}

func (f *follower) stopAfterFinalReport() {
	close(f.finalReportRequested)
	select {
	case <-f.done:
	case <-time.After(finalReportTimeout):
	}
	f.stop()
}

func (f *follower) run(ctx context.Context) {
	defer close(f.done)
	for failureCount := 1; ; failureCount++ {
		if conn, err := statedir.DialLeader(); err == nil {
			if f.runSession(ctx, ipc.NewLeaderClient(conn)) {
				return
			}
			failureCount = 1
		}
		if !backoff.Sleep(ctx, redialBackoff.Delay(failureCount)) {
			return
		}
	}
}

// runSession follows one leader until the connection ends, and reports whether that
// leader has processed the final report.
func (f *follower) runSession(ctx context.Context, leader *ipc.LeaderClient) (isFinished bool) {
	defer leader.Close()
	defer context.AfterFunc(ctx, func() { leader.Close() })()
	var senderGroup sync.WaitGroup
	defer senderGroup.Wait()
	// Handover starts only after the first state update, which maps each local pool to one of the
	// leader's pools. A request that moves to the leader is counted in the leader's pool.
	startSender := sync.OnceFunc(func() { senderGroup.Go(func() { f.sender.Serve(leader) }) })

	request := ipc.FollowRequest{GenerationName: f.registry.SelfName(), SupportsView: true, HandoverFormat: migration.Format()}
	if leader.Send(ipc.LeaderMessage{Follow: &request}) == nil {
		limitReporter := f.limits.startReporter(leader, f.registry.SelfName())
		isFinished = f.applyUpdatesAndReport(leader, startSender)
		limitReporter.stop()
	}
	// The leader closes the connection after it has read everything. Only then may
	// this generation deregister, or stop waiting for a BatchAck.
	_ = leader.CloseWrite() // fails only if the connection has ended
	<-leader.Done()
	return isFinished && !leader.HasReceivedClose()
}

// applyUpdatesAndReport sends a report after each state update and each local change.
// It calls onUpdate after it has applied an update. It returns true after the final
// report, and false if the connection ends first.
func (f *follower) applyUpdatesAndReport(leader *ipc.LeaderClient, onUpdate func()) (isFinal bool) {
	var update ipc.StateUpdateWithView
	// These stay nil until the first update, because a report is valid only after
	// this leader's operations have been applied.
	var poolsChanged, eventRecorded, finalReportRequested <-chan struct{}
	for !isFinal {
		select {
		case update = <-leader.StateUpdates:
			f.pools.Mirror(update.Overrides, update.View)
			onUpdate()
		case results := <-leader.DiscoveryUpdates:
			f.pools.ImportDiscovery(results)
			continue // poolsChanged is signaled if the import requires a report
		case <-poolsChanged:
		case <-eventRecorded:
		case <-finalReportRequested:
		case <-leader.Done():
			return false
		}
		poolsChanged, finalReportRequested, isFinal = f.pools.Changed(), f.finalReportRequested, notify.IsClosed(f.finalReportRequested)
		var newEvents []drain.Event
		newEvents, eventRecorded = f.events.TakeUnsent()
		report := control.NewStatusReport(f.registry.SelfName(), f.pools, f.getActivity())
		report.Round = update.Round
		if leader.Send(ipc.LeaderMessage{Events: newEvents, Report: &report, Counters: f.counters.Snapshot()}) != nil {
			return false
		}
	}
	return true
}
