package worker

import (
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/migration"
	"github.com/ebbgate/ebbgate/upstream/notify"
)

// The leader throttles the updates that only change upstream health, to limit the CPU that a flapping
// upstream can consume. The delay is the duration of the previous update multiplied by
// viewThrottleFactor. maxViewThrottle is the upper limit of the delay.
const (
	viewThrottleFactor = 10
	maxViewThrottle    = time.Second
)

// A followerSession is the leader's side of its connection to one follower.
//
// The send loops transmit only the latest state, so a frozen follower blocks a
// goroutine but causes no queue to grow.
type followerSession struct {
	leader       *leaderState
	conn         *ipc.LeaderConn
	handover     *migration.Session
	disconnected chan struct{} // closed when receiveMessages returns
}

// run returns when the follower disconnects or the leader steps down.
func (s *followerSession) run(request ipc.FollowRequest) {
	removeLink := s.leader.controller.Tracker().AddLink(request.GenerationName)
	defer removeLink()
	defer s.leader.limits.removeGeneration(request.GenerationName)
	if request.SupportsView {
		go s.sendUpdatesWithViews()
	} else {
		go s.sendUpdatesWithoutViews()
		go s.sendDiscoveryResults()
	}
	go s.receiveMessages()
	select {
	case <-s.disconnected:
	case <-s.leader.controller.Closed():
		s.sendClose()
	}
}

// receiveMessages handles the follower's reports and batches of connections.
func (s *followerSession) receiveMessages() {
	defer close(s.disconnected)
	for {
		message, fds, err := s.conn.ReceiveWithFDs()
		if err != nil {
			return
		}
		if s.handover.HandleMessage(message, fds) != nil {
			return
		}
		s.leader.limits.apply(message.Limits)
		for _, event := range message.Events {
			s.leader.events.Record(event)
		}
		if report := message.Report; report != nil {
			// The counters are added first, because the report may complete a status request that reads them.
			s.leader.aggregator.AddReport(report.GenerationName, message.Counters)
			s.leader.controller.Tracker().AddReport(*report)
		}
	}
}

// sendClose stops receiving, and then sends Close. Close tells the follower that it still owns every
// connection that has not been acknowledged.
func (s *followerSession) sendClose() {
	_ = s.conn.SetReadDeadline(time.Now())
	<-s.disconnected
	_ = s.conn.Send(ipc.LeaderMessage{Close: &struct{}{}}) // fails if the follower has exited
}

// sendUpdatesWithViews serves a follower that mirrors the leader's pools. The leader's
// upstream.View describes those pools. A changed View is sent in the same message as the state update,
// so the follower never applies operations to the pool members of another config.
//
// It sends nothing before the leader is activated, so a failed upgrade leaves the follower's pools
// unchanged.
func (s *followerSession) sendUpdatesWithViews() {
	select {
	case <-s.leader.activated:
	case <-s.disconnected:
		return
	}
	var viewChanged <-chan struct{}
	for isFirst := true; ; isFirst = false {
		start := time.Now()
		update, stateChanged := s.leader.controller.Tracker().GetStateUpdate()
		message := ipc.LeaderMessage{StateUpdate: &update}
		if isFirst || notify.IsClosed(viewChanged) {
			viewChanged = s.leader.pools.ViewChanged()
			message.View = s.leader.pools.View()
		}
		if s.conn.Send(message) != nil || isFirst && s.handover.SendRequest() != nil {
			return
		}
		throttleTimer := time.After(min(viewThrottleFactor*time.Since(start), maxViewThrottle))
		select {
		case <-stateChanged:
			continue
		case <-throttleTimer:
		case <-s.disconnected:
			return
		}
		select {
		case <-stateChanged:
		case <-viewChanged:
		case <-s.disconnected:
			return
		}
	}
}

// sendUpdatesWithoutViews serves a follower of an earlier ebbgate version, which does not support
// views.
func (s *followerSession) sendUpdatesWithoutViews() {
	for activated := s.leader.activated; ; {
		update, stateChanged := s.leader.controller.Tracker().GetStateUpdate()
		if s.conn.Send(ipc.LeaderMessage{StateUpdate: &update}) != nil {
			return
		}
		select {
		case <-stateChanged:
		case <-activated:
			activated = nil
			_ = s.handover.SendRequest() // if this fails, so does the next Send
		case <-s.disconnected:
			return
		}
	}
}

// sendDiscoveryResults sends discovery results to a follower that does not support views. Only the
// leader runs discovery, and the follower needs the results for its streams and retries.
func (s *followerSession) sendDiscoveryResults() {
	for {
		changed, results := s.leader.pools.DiscoveryChanged(), s.leader.pools.DiscoverySnapshot()
		if len(results.Pools) == 0 || s.conn.Send(ipc.LeaderMessage{Discovery: &results}) != nil {
			return
		}
		select {
		case <-changed:
		case <-s.disconnected:
			return
		}
	}
}
