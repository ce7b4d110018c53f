package migration

import (
	"slices"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/failpoint"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
)

// A batch is full at maxBatchBytes or maxBatchConnCount. A group is never split, so a batch can exceed
// these limits by any amount.
const (
	maxBatchBytes = 256 << 10
	// maxBatchConnCount is at most half of the proxy's transfer slots. The proxy can then export the
	// next batch while the leader imports this one.
	maxBatchConnCount = 64
)

// A batch is a [ipc.GroupBatch] with the payload and the descriptors that it describes.
type batch struct {
	message ipc.GroupBatch
	payload []byte
	fds     []int

	connCount int
}

// add appends an encoded group that has connCount client connections. The caller still owns fds.
func (b *batch) add(encodedGroup []byte, fds []int, connCount int) {
	b.message.Groups = append(b.message.Groups, ipc.GroupSize{ByteCount: len(encodedGroup), FDCount: len(fds)})
	b.payload, b.fds = append(b.payload, encodedGroup...), append(b.fds, fds...)
	b.connCount += connCount
}

func (b *batch) isFull() bool {
	return len(b.payload) >= maxBatchBytes || b.connCount >= maxBatchConnCount
}

// send returns the result for each group of b. If b could not be sent, it also returns the cause.
func (b *batch) send(leader *ipc.LeaderClient) (results []ipc.TransferResult, err error) {
	failpoint.Hit("packed")
	groupCount := len(b.message.Groups)
	if leader.IsDone() {
		return repeatResult(ipc.TransferRefused, groupCount), nil
	}
	if err := leader.SendWithPayload(ipc.LeaderMessage{GroupBatch: &b.message}, b.payload, b.fds); err != nil {
		return repeatResult(ipc.TransferRefused, groupCount), err
	}
	failpoint.Hit("sent")
	results = waitForAck(leader, groupCount)
	failpoint.Hit("acknowledged")
	return results, nil
}

// waitForAck returns the results for the last batch, which had groupCount groups.
func waitForAck(leader *ipc.LeaderClient, groupCount int) []ipc.TransferResult {
	var results []ipc.TransferResult
	select {
	case results = <-leader.BatchAcks:
	case <-leader.Done():
		if len(leader.BatchAcks) > 0 {
			results = <-leader.BatchAcks
		} else if leader.HasReceivedClose() {
			results = repeatResult(ipc.TransferRefused, groupCount)
		}
	}
	if len(results) != groupCount {
		return repeatResult(ipc.TransferUnknown, groupCount)
	}
	return results
}

func repeatResult(result ipc.TransferResult, count int) []ipc.TransferResult {
	return slices.Repeat([]ipc.TransferResult{result}, count)
}
