package proxy

import (
	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// Transfer is an exported group of connections. Call exactly one of Commit, Rollback and Reject. Until
// then, drains count its exchanges and Server.Done waits for it.
type Transfer struct {
	Group *handover.Group
	FDs   *fdtable.Table // removed from the poller, and owned by the Transfer

	exporter *connExporter
	sockets  *socket.Exporter
	source   *connGroup // the stopped tasks, which still hold their slots and their leases
	pins     exportedPins
}

// finishExport waits until the schedulers have released the sockets, and adds their states to the group.
// Only the task of t.exporter may call it.
func (t *Transfer) finishExport() { t.Group.Sockets = t.sockets.Finish() }

// Commit closes this process's copy of the connections. Call it if the other process has imported the
// group, or may have imported it. Continuing a connection in both processes could repeat bytes or reuse
// a TLS nonce.
func (t *Transfer) Commit() {
	t.FDs.Close()
	t.release()
}

// Rollback continues the connections in this process. Call it only if it is certain that the other
// process has not imported the group. The connections are not exported again until the next
// StartHandover.
func (t *Transfer) Rollback() {
	defer t.release()
	defer t.FDs.Close()
	listeners := make([]*listener, len(t.source.members))
	for index, m := range t.source.members {
		listeners[index] = m.conn.peer.listener
	}
	server := t.exporter.server
	imported, err := importGroup(server, t.Group, t.FDs, listeners)
	if err != nil {
		server.options.Log.Error("closed connections: cannot restore them after a failed handover",
			"count", len(t.Group.Clients), "first_client", t.Group.Clients[0].Addr.String(), "error", err)
		return
	}
	for index, m := range t.source.members {
		imported.clients[index].conn.exportDelay.Store(newRefusalDelay(t.exporter, m.conn.exportDelay.Load()))
	}
	imported.start()
}

// Reject is Rollback for a group that the other process refused with ErrRejectedByConfig. Its
// connections are then closed as in a shutdown.
func (t *Transfer) Reject() {
	for index := range t.Group.Clients {
		state := &t.Group.Clients[index]
		state.Shutdown = getOrBeginShutdown(state.Shutdown, t.exporter.server.cfg.Shutdown.Timeout)
	}
	t.Rollback()
}

// release frees the leases and slots of the exported connections, and removes them from the server.
func (t *Transfer) release() {
	t.pins.release()
	for _, m := range t.source.members {
		c := m.conn
		for _, task := range m.streams {
			if task.suspendedExchange != nil {
				releaseExported(task.suspendedExchange)
			}
			task.release()
		}
		if c.suspendedExchange != nil {
			releaseExported(c.suspendedExchange)
		}
		c.peer.releaseConnSlot()
		c.releaseProtocolState()
		c.server.removeConn(c)
	}
	t.exporter.groups.releaseSlots(t.source)
}
