package proxy

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/clientlimit"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// slotTask calls waitForConnSlot once.
type slotTask struct {
	waiter   socket.Waiter
	limiter  *clientlimit.ConnLimiter
	client   netip.Addr
	hasSlot  bool
	waitTime time.Duration
	done     chan struct{}
}

func (s *slotTask) Run() time.Time {
	startTime := s.waiter.Now()
	s.hasSlot = waitForConnSlot(s.limiter, s.client, &s.waiter)
	s.waitTime = s.waiter.Now().Sub(startTime)
	return taskDone
}

func (s *slotTask) OnFinish() { close(s.done) }

func TestWaitForConnSlot_WaitsOnlyForReportOfOlderGeneration(t *testing.T) {
	client := netip.MustParseAddr("192.0.2.1")
	oldLimiter, newLimiter := clientlimit.NewConnLimiter(1), clientlimit.NewConnLimiter(1)
	runTask := func() *slotTask {
		task := &slotTask{limiter: newLimiter, client: client, done: make(chan struct{})}
		task.waiter.Start(task)
		<-task.done
		return task
	}
	expect.True(t, "the old generation's slot", oldLimiter.Acquire(client))
	sharing := clientlimit.NewSharing(newLimiter)
	sharing.Apply("old", clientlimit.NewSharing(oldLimiter).ListConns(), time.Now())

	task := runTask()
	expect.False(t, "a slot while the old generation has the connection", task.hasSlot)
	expect.AtLeast(t, "the wait for a report", task.waitTime, maxReportDelay)

	sharing.RemoveGeneration("old")
	expect.True(t, "a slot after the old generation has exited", runTask().hasSlot)
	task = runTask()
	expect.False(t, "a second slot", task.hasSlot)
	expect.Equal(t, "the wait without an older generation", task.waitTime, 0)
}
