package migration

import (
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/proxy"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/upstream/backoff"
)

const (
	// ackTimeout is how long the sender waits for a BatchAck before it resumes the queued groups in
	// this process.
	ackTimeout = 2 * time.Second
	// When no group has been queued for transferIdleTimeout, the sender checks whether the initial
	// transfer is complete. It is complete when only connections that cannot move remain.
	transferIdleTimeout = 50 * time.Millisecond
)

// retryBackoff sets the delay before refused groups are sent again. The usual cause of a refusal is a
// shortage of descriptors, which can end at any time.
var retryBackoff = backoff.Exponential{Min: time.Second, Max: time.Minute}

// A transferLoop takes exported groups from the sendQueue, and sends them to one leader.
type transferLoop struct {
	sender *Sender
	leader *ipc.LeaderClient
	queue  *sendQueue

	payloadBuffer []byte // empty; each batch reuses its capacity

	retryTimer <-chan time.Time // nil unless a group has been rolled back
	retryCount int
}

// run returns when the connection to the leader ends.
func (l *transferLoop) run() {
	l.queue.open()
	defer l.queue.close()
	idleTimer := time.NewTimer(transferIdleTimeout)
	for {
		select {
		case <-l.queue.ready:
			l.sendNextBatch()
			idleTimer.Reset(transferIdleTimeout)
		case <-idleTimer.C:
			if l.sender.isTransferPending() {
				idleTimer.Reset(transferIdleTimeout)
			} else {
				l.sender.finishInitialTransfer()
			}
		case <-l.retryTimer:
			l.retryTimer = nil
			l.queue.open()
		case <-l.leader.Done():
			return
		}
	}
}

// sendNextBatch sends one batch from the queue. If no acknowledgement arrives within ackTimeout, the queue
// is closed until the acknowledgement arrives. An unresponsive leader therefore blocks only the
// groups in the batch. The other groups resume in this process.
func (l *transferLoop) sendNextBatch() {
	postponeGC()
	queueClosed := make(chan struct{})
	ackTimer := time.AfterFunc(ackTimeout, func() {
		l.sender.setPendingReason(handover.ReasonNoReceiver)
		l.queue.close()
		close(queueClosed)
	})
	if next, transfers := l.takeBatch(); len(transfers) > 0 {
		results, err := next.send(l.leader)
		l.sender.logFailure(err)
		for i, transfer := range transfers {
			l.finishTransfer(transfer, results[i])
		}
	}
	if !ackTimer.Stop() {
		<-queueClosed
		l.sender.setPendingReason(handover.ReasonMoving)
		l.queue.open()
	}
}

// takeBatch removes transfers until the queue is empty or the batch is full.
func (l *transferLoop) takeBatch() (b batch, transfers []*proxy.Transfer) {
	b.payload = l.payloadBuffer
	for transfer := l.queue.dequeue(&b); transfer != nil; transfer = l.queue.dequeue(&b) {
		if transfer.encodeErr != nil {
			l.sender.logFailure(transfer.encodeErr)
			l.finishTransfer(transfer.Transfer, ipc.TransferRefused)
			continue
		}
		transfers = append(transfers, transfer.Transfer)
		if b.isFull() {
			l.queue.notifyReady() // more transfers may be queued
			break
		}
	}
	return b, transfers
}

func (l *transferLoop) finishTransfer(transfer *proxy.Transfer, result ipc.TransferResult) {
	switch result {
	case ipc.TransferRefused:
		transfer.Rollback()
		if l.retryTimer == nil {
			l.retryCount++
			l.retryTimer = time.After(retryBackoff.Delay(l.retryCount))
		}
	case ipc.TransferRejectedByConfig:
		transfer.Reject()
	case ipc.TransferAdopted:
		l.sender.movedCount.Add(int64(len(transfer.Group.Clients)))
		transfer.Commit()
	default:
		// The leader may have adopted the group. Losing it is safer than serving it from two processes.
		transfer.Commit()
	}
}
