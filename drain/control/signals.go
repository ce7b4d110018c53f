package control

import (
	"github.com/ebbgate/ebbgate/upstream/notify"
)

// signals are the notifications between the parts of a Controller. A waiter calls Next
// before it reads the state, so that it cannot miss a change.
//
//	Change                                     Signals that are notified
//	a new desired state is applied             updateAvailable, drainsChanged
//	the Tracker requests new reports           updateAvailable
//	a generation's report arrives              reportReceived
//	a drain completes                          drainsChanged, progressChanged
//	a member report or etcd session changes    drainsChanged, progressChanged
//	a deploy's health check has a result       progressChanged
//	each pass of Controller.runCompletionLoop  progressChanged
//
// runCompletionLoop makes a pass after updateAvailable and reportReceived, so
// progressChanged follows both.
type signals struct {
	// updateAvailable means that there is a new StateUpdate for the other generations.
	updateAvailable notify.Broadcaster
	reportReceived  notify.Broadcaster
	// drainsChanged wakes the goroutines that wait for a drain or a deploy.
	drainsChanged notify.Broadcaster
	// progressChanged wakes the goroutines that wait for a pause, and the one that publishes this
	// member's report.
	progressChanged notify.Broadcaster

	// closed is closed by journalStore.close, after the last write of the journal.
	closed chan struct{}
}

func (s *signals) isClosed() bool { return notify.IsClosed(s.closed) }
