package proxy

import (
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/proxy/socket"
)

// Connections are handed over to another process in groups. A group has client connections, and the
// HTTP/2 upstream connections that their exchanges share. These are the steps:
//
//  1. Server.StartHandover starts a connExporter, which wakes every client connection.
//  2. A connection joins a group, and each of its tasks returns at its next wait (handover_suspend.go).
//     An exchange that stops on a shared upstream connection adds that connection to the group. The
//     other exchanges on it then stop too, and add their client connections (handover_group.go).
//  3. When every task of a group has stopped, the connExporter exports the group and passes a Transfer
//     to the caller's enqueue function (handover_export.go).
//  4. The caller sends the Transfer to the other process, which calls Server.ImportGroup
//     (handover_import.go).
//  5. Depending on the result, the caller calls Transfer.Commit, Rollback or Reject.

// maxWakeCount limits the number of connections that one Run wakes. Even a few connections can fill
// every transfer slot, by adding other connections to their groups.
const maxWakeCount = 32

// StartHandover passes each group of transferable connections to enqueue as soon as possible.
// Connections that cannot be transferred close as they do after DisableKeepAlive. enqueue must not
// block. Calls of StartHandover and StopHandover must not overlap.
func (s *Server) StartHandover(enqueue func(*Transfer)) {
	s.StopHandover()
	e := &connExporter{server: s, enqueue: enqueue}
	e.groups.init(&e.waiter)
	s.hasStartedHandover.Store(true)
	s.exporter.Store(e)
	e.waiter.Start(e)
}

// StopHandover stops exporting connections, and resumes the suspended ones. A group whose export has
// begun is still passed to enqueue. A later StartHandover includes every connection again.
func (s *Server) StopHandover() {
	if e := s.exporter.Swap(nil); e != nil {
		e.groups.close()
		e.waiter.Wake() // its Run then returns taskDone
	}
}

// connExporter is the socket.Task of one StartHandover call. It wakes connections as transfer slots
// become free, and exports the groups that have stopped.
type connExporter struct {
	server  *Server
	enqueue func(*Transfer)
	waiter  socket.Waiter
	groups  groupSet

	pendingConns []*clientConn // connections not yet woken in this scan; only Run uses this field
}

// Run implements socket.Task.
func (e *connExporter) Run() time.Time {
	if e.server.exporter.Load() != e {
		return taskDone
	}
	socket.YieldToGoroutines() // lets the goroutine that sends the transfers run
	suspendedGroups, wakeAt := e.groups.takeSuspended(e.waiter.Now())
	// Every export begins before the first one finishes, so that they all wait for the same round.
	transfers := make([]*Transfer, len(suspendedGroups))
	for index, group := range suspendedGroups {
		transfers[index] = exportGroup(e, group)
	}
	for _, transfer := range transfers {
		transfer.finishExport()
		e.enqueue(transfer)
	}
	e.wakeConns()
	return wakeAt
}

// wakeConns wakes the next connections of the current scan, so that they join groups.
func (e *connExporter) wakeConns() {
	wakeCount := min(e.groups.getFreeSlotCount(), maxWakeCount)
	if wakeCount <= 0 {
		return
	}
	if len(e.pendingConns) == 0 && e.groups.needsScan.Swap(false) {
		e.pendingConns = slices.Collect(e.server.allConns())
	}
	if wakeCount = min(wakeCount, len(e.pendingConns)); wakeCount > 0 {
		for _, c := range e.pendingConns[:wakeCount] {
			c.waiter.Wake()
		}
		e.pendingConns = e.pendingConns[wakeCount:]
		e.waiter.Wake() // schedules another Run after those connections have run
	}
}

// OnFinish implements socket.Task.
func (e *connExporter) OnFinish() {
	e.pendingConns = nil
	e.waiter.Stop()
}
