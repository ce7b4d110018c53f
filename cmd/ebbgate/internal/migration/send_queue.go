package migration

import (
	"bytes"
	"sync"

	"github.com/ebbgate/ebbgate/proxy"
	"github.com/ebbgate/ebbgate/proxy/handover"
)

// An encodedTransfer is a Transfer whose group has been encoded.
type encodedTransfer struct {
	*proxy.Transfer
	encodedSize int
	encodeErr   error
}

// A sendQueue holds the groups that the proxy has exported, until they are sent.
type sendQueue struct {
	proxy *proxy.Server
	ready chan struct{} // has a value whenever transfers is not empty

	mu            sync.Mutex
	encoder       *handover.Encoder
	isOpen        bool
	transfers     []*encodedTransfer
	encodedGroups bytes.Buffer // the encodings of transfers, in the same order
}

func newSendQueue(server *proxy.Server, encoder *handover.Encoder) *sendQueue {
	return &sendQueue{proxy: server, encoder: encoder, ready: make(chan struct{}, 1)}
}

// open makes the proxy export its connections into q, including connections whose earlier transfer was
// rolled back. q may already be open.
func (q *sendQueue) open() {
	q.mu.Lock()
	q.isOpen = true
	q.mu.Unlock()
	q.proxy.StartHandover(q.enqueue)
}

// close stops the export, and resumes the queued groups in this process.
func (q *sendQueue) close() {
	q.proxy.StopHandover()
	q.mu.Lock()
	transfers := q.transfers
	q.isOpen, q.transfers = false, nil
	q.encodedGroups.Reset()
	q.mu.Unlock()
	for _, transfer := range transfers {
		transfer.Rollback()
	}
}

// enqueue encodes the group at once, while the leader may still be importing the previous batch. It must
// not block. The proxy may still call it shortly after close.
func (q *sendQueue) enqueue(transfer *proxy.Transfer) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.isOpen {
		go transfer.Rollback()
		return
	}
	encodedGroup, err := q.encoder.Encode(transfer.Group)
	q.encodedGroups.Write(encodedGroup)
	q.transfers = append(q.transfers, &encodedTransfer{transfer, len(encodedGroup), err})
	q.notifyReady()
}

func (q *sendQueue) notifyReady() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// dequeue returns the oldest transfer, or nil if q is empty. It adds the transfer's group to b, unless
// the group could not be encoded.
func (q *sendQueue) dequeue(b *batch) *encodedTransfer {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.transfers) == 0 {
		return nil
	}
	transfer := q.transfers[0]
	q.transfers[0], q.transfers = nil, q.transfers[1:]
	if transfer.encodeErr == nil {
		b.add(q.encodedGroups.Next(transfer.encodedSize), transfer.FDs.List(), len(transfer.Group.Clients))
	}
	return transfer
}
