package ipc

import (
	"cmp"

	"github.com/ebbgate/ebbgate/drain/control"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/notify"
)

// A LeaderClient is a follower's connection to the leader. A goroutine reads every message and sends
// it to the channel for that kind of message. If the channel still has an unread message, the new
// message replaces it. The goroutine therefore never blocks on a channel, and the two processes cannot
// deadlock on their writes.
type LeaderClient struct {
	*LeaderConn
	StateUpdates     chan StateUpdateWithView
	DiscoveryUpdates chan upstream.DiscoverySnapshot
	HandoverRequests chan HandoverRequest
	BatchAcks        chan []TransferResult

	done             chan struct{}
	hasReceivedClose bool // written before done is closed
}

// StateUpdateWithView is a state update, with the latest [upstream.View] that arrived on the same
// connection.
type StateUpdateWithView struct {
	control.StateUpdate
	View *upstream.View // nil if the leader's ebbgate version does not send views
}

// NewLeaderClient takes ownership of conn and starts to read from it.
func NewLeaderClient(conn *LeaderConn) *LeaderClient {
	c := &LeaderClient{
		LeaderConn:       conn,
		StateUpdates:     make(chan StateUpdateWithView, 1),
		DiscoveryUpdates: make(chan upstream.DiscoverySnapshot, 1),
		HandoverRequests: make(chan HandoverRequest, 1),
		BatchAcks:        make(chan []TransferResult, 1),
		done:             make(chan struct{}),
	}
	go c.receiveMessages()
	return c
}

// Done returns a channel that is closed when no more messages will arrive.
func (c *LeaderClient) Done() <-chan struct{} { return c.done }

// IsDone reports whether the channel from Done is closed.
func (c *LeaderClient) IsDone() bool { return notify.IsClosed(c.done) }

// HasReceivedClose reports whether the connection ended with [LeaderMessage.Close].
func (c *LeaderClient) HasReceivedClose() bool { return c.IsDone() && c.hasReceivedClose }

func (c *LeaderClient) receiveMessages() {
	defer close(c.done)
	var view *upstream.View
	for !c.hasReceivedClose {
		switch message, err := c.Receive(); {
		case err != nil:
			return
		case message.StateUpdate != nil:
			view = cmp.Or(message.View, view)
			replaceValue(c.StateUpdates, StateUpdateWithView{*message.StateUpdate, view})
		case message.Discovery != nil:
			replaceValue(c.DiscoveryUpdates, *message.Discovery)
		case message.HandoverRequest != nil:
			replaceValue(c.HandoverRequests, *message.HandoverRequest)
		case message.BatchAck != nil:
			replaceValue(c.BatchAcks, message.BatchAck)
		case message.Close != nil:
			c.hasReceivedClose = true
		}
	}
}

// replaceValue discards any unread value in channel and sends value. channel must
// have capacity 1 and no other sender.
func replaceValue[T any](channel chan T, value T) {
	select {
	case <-channel:
	default:
	}
	channel <- value
}
