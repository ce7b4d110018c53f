package migration

import (
	"errors"
	"fmt"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/failpoint"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/ipc"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

var errNoGroupTypes = errors.New("handover: received a batch of groups before their types")

// A Session is the leader's side of the handover protocol with one follower.
type Session struct {
	receiver *Receiver
	conn     *ipc.LeaderConn
	format   int

	// Exactly one of these fields is set. Only HandleMessage uses them.
	decoder    *handover.Decoder
	decoderErr error

	payloadBuffer []byte // reused by each batch that fits in it
}

// NewSession returns the Session for a follower that sent followerFormat in its [ipc.FollowRequest].
func (r *Receiver) NewSession(conn *ipc.LeaderConn, followerFormat int) *Session {
	s := &Session{receiver: r, conn: conn, format: Format(), decoderErr: errNoGroupTypes}
	if followerFormat == 0 {
		s.format = handover.Format1
	}
	return s
}

// SendRequest asks the follower for its connections.
func (s *Session) SendRequest() error {
	return s.conn.Send(ipc.LeaderMessage{HandoverRequest: &ipc.HandoverRequest{Format: s.format}})
}

// HandleMessage handles the handover fields of the message that was last received from the follower. It
// takes ownership of fds. After an error, no further message can be received.
func (s *Session) HandleMessage(message ipc.LeaderMessage, fds []int) error {
	switch {
	case message.GroupBatch != nil:
		return s.handleGroupBatch(message.GroupBatch, fds)
	case message.ConnBatch != nil:
		decoder, fdCounts := handover.NewFormat1Decoder(message.ConnBatch.States), message.ConnBatch.FDCounts
		s.adoptAndAcknowledge(func(index int) (*handover.Group, error) { return decoder.Decode(fdCounts[index]) }, fdCounts, fds)
		return nil
	case message.GroupTypes != nil:
		s.decoder, s.decoderErr = handover.NewDecoder(message.GroupTypes)
	}
	socket.CloseAll(fds)
	return nil
}

func (s *Session) handleGroupBatch(batch *ipc.GroupBatch, fds []int) error {
	var byteCounts, fdCounts []int
	payloadSize := 0
	for _, size := range batch.Groups {
		byteCounts, fdCounts = append(byteCounts, size.ByteCount), append(fdCounts, size.FDCount)
		payloadSize += size.ByteCount
	}
	payload, err := s.conn.ReceivePayload(s.payloadBuffer, payloadSize)
	if cap(payload) <= maxBatchBytes {
		s.payloadBuffer = payload
	}
	encodedGroups, isValid := splitBySizes(payload, byteCounts)
	if err == nil && !isValid {
		err = fmt.Errorf("handover: the group sizes %v do not divide a payload of %d bytes", byteCounts, payloadSize)
	}
	if err != nil {
		socket.CloseAll(fds)
		return err
	}
	s.adoptAndAcknowledge(func(index int) (*handover.Group, error) {
		if s.decoderErr != nil {
			return nil, s.decoderErr
		}
		return s.decoder.Decode(encodedGroups[index])
	}, fdCounts, fds)
	return nil
}

func (s *Session) adoptAndAcknowledge(decode decodeFunc, fdCounts, fds []int) {
	postponeGC()
	failpoint.Hit("received")
	results := s.receiver.adoptBatch(decode, fdCounts, fds)
	failpoint.Hit("adopted")
	// A failed Send closes the writing side, so no Close message can follow. A Close message would
	// wrongly tell the sender that this batch was not adopted.
	_ = s.conn.Send(ipc.LeaderMessage{BatchAck: results})
	failpoint.Hit("confirmed")
}
