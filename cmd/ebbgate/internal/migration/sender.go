package migration

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/proxy"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/upstream/notify"
)

// initialTransferTimeout bounds how long an upgrade waits for the initial transfer. The initial
// transfer is complete when every connection that can move has moved.
const initialTransferTimeout = time.Second

// A Sender sends an older generation's connections to the leader. The leader can
// change, so Serve is called once for each connection to a leader.
type Sender struct {
	proxy                 *proxy.Server
	log                   hclog.Logger
	warningThrottle       rate.Sometimes
	started               chan struct{} // closed by Start
	initialTransferDone   chan struct{} // closed when the initial transfer is complete
	finishInitialTransfer func()        // closes initialTransferDone, once
	movedCount            atomic.Int64
	pendingReason         atomic.Pointer[handover.Reason] // the reason to report for connections that can move but are still in this process
}

// NewSender returns a Sender for server's connections. It sends none before Start.
func NewSender(server *proxy.Server, log hclog.Logger) *Sender {
	s := &Sender{
		proxy: server, log: log, warningThrottle: rate.Sometimes{Interval: warningInterval},
		started: make(chan struct{}), initialTransferDone: make(chan struct{}),
	}
	s.finishInitialTransfer = sync.OnceFunc(func() { close(s.initialTransferDone) })
	s.setPendingReason(handover.ReasonNoReceiver)
	return s
}

// Start allows connections to be sent. Call it once, when the generation stops accepting.
// The returned channel is closed when the initial transfer is complete, or after
// initialTransferTimeout.
func (s *Sender) Start() <-chan struct{} {
	close(s.started)
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-s.initialTransferDone:
		case <-s.proxy.Done():
		case <-time.After(initialTransferTimeout):
			s.finishInitialTransfer()
		}
	}()
	return done
}

// IsStarted reports whether Start has been called.
func (s *Sender) IsStarted() bool { return notify.IsClosed(s.started) }

// HasMovableConns reports whether a remaining connection is moving, or is waiting for a leader.
func (s *Sender) HasMovableConns() bool {
	return *s.pendingReason.Load() != handover.ReasonOtherFormat && s.proxy.HasMovingConns()
}

// MovedCount returns the number of connections that leaders have adopted.
func (s *Sender) MovedCount() int { return int(s.movedCount.Load()) }

// CountConnsByReason counts the remaining client connections by the reason why they have not moved.
func (s *Sender) CountConnsByReason() map[handover.Reason]int {
	counts := map[handover.Reason]int{}
	for reason, count := range s.proxy.CountConnsByReason() {
		if reason == handover.ReasonMoving {
			reason = *s.pendingReason.Load()
		}
		counts[reason] += count
	}
	return counts
}

// isTransferPending reports whether the initial transfer is incomplete and a connection can still move.
func (s *Sender) isTransferPending() bool {
	return !notify.IsClosed(s.initialTransferDone) && s.proxy.HasMovingConns()
}

func (s *Sender) setPendingReason(reason handover.Reason) { s.pendingReason.Store(&reason) }

// Serve sends connections to leader until the connection to leader ends.
func (s *Sender) Serve(leader *ipc.LeaderClient) {
	request, ok := s.waitForRequestAndStart(leader)
	if !ok {
		return
	}
	defer s.finishInitialTransfer()
	defer s.setPendingReason(handover.ReasonNoReceiver)
	if request.Format != Format() {
		s.setPendingReason(handover.ReasonOtherFormat)
		s.proxy.DisableKeepAlive() // connections cannot move, so close each after its request
		s.finishInitialTransfer()
		<-leader.Done()
		return
	}
	encoder, types, err := handover.NewEncoder()
	if err == nil {
		err = leader.Send(ipc.LeaderMessage{GroupTypes: types})
	}
	if err != nil {
		s.logFailure(err)
		return
	}
	s.setPendingReason(handover.ReasonMoving)
	(&transferLoop{sender: s, leader: leader, queue: newSendQueue(s.proxy, encoder), payloadBuffer: make([]byte, 0, maxBatchBytes)}).run()
}

// waitForRequestAndStart waits for the leader's HandoverRequest and for Start. ok
// is false if the connection to the leader ends first.
func (s *Sender) waitForRequestAndStart(leader *ipc.LeaderClient) (request ipc.HandoverRequest, ok bool) {
	select {
	case request = <-leader.HandoverRequests:
	case <-leader.Done():
		return request, false
	}
	select {
	case <-s.started:
		return request, true
	case <-leader.Done():
		return request, false
	}
}

// logFailure logs why this process could not send a group. It logs nothing if err is nil, or if err
// means that the leader has stepped down or exited.
func (s *Sender) logFailure(err error) {
	if err != nil && !ipc.IsDisconnect(err) {
		s.warningThrottle.Do(func() { s.log.Warn("cannot send connections to the serving generation", "error", err) })
	}
}
