package http2

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// validate returns an error if importing s in the given role could cause a panic, an endless loop or
// an invalid frame. Export never produces a State that fails these checks.
func (s *State) validate(isServer bool) error {
	switch input, output := &s.Input, &s.Output; {
	case s.IsServer != isServer:
		return fmt.Errorf("IsServer is %t, expected %t", s.IsServer, isServer)
	case !slices.Contains(goAwayStageNames, s.GoAway.Stage):
		return fmt.Errorf("unknown GOAWAY stage %q", s.GoAway.Stage)
	case s.LastStreamID > maxStreamID:
		return fmt.Errorf("LastStreamID %d exceeds %d", s.LastStreamID, maxStreamID)
	case len(s.ResetIDs) > maxRecentStreamIDs:
		return fmt.Errorf("ResetIDs has %d elements, expected at most %d", len(s.ResetIDs), maxRecentStreamIDs)
	case input.Block != nil && (input.Block.StreamID == 0 || input.Block.StreamID > maxStreamID):
		return fmt.Errorf("the header block has the invalid stream ID %d", input.Block.StreamID)
	case input.UnreturnedWindow < 0 || input.UnreturnedWindow > connWindow:
		return fmt.Errorf("UnreturnedWindow %d is not between 0 and %d", input.UnreturnedWindow, connWindow)
	case slices.ContainsFunc(output.Queue, func(index StreamIndex) bool { return index < 1 || int(index) > len(s.Streams) }):
		return fmt.Errorf("the send queue has an index that is not between 1 and %d", len(s.Streams))
	}
	return s.validateStreams()
}

func (s *State) validateStreams() error {
	ids := make([]uint32, 0, len(s.Streams))
	for i := range s.Streams {
		stream := &s.Streams[i]
		if err := stream.validate(s); err != nil {
			return fmt.Errorf("stream index %d: %w", i+1, err)
		}
		if stream.ID != 0 {
			ids = append(ids, stream.ID)
		}
	}
	if slices.Sort(ids); len(slices.Compact(ids)) != len(ids) {
		return errors.New("two streams have the same ID")
	}
	return nil
}

func (s *StreamState) validate(conn *State) error {
	switch receive := &s.Receive; {
	case s.ID > conn.LastStreamID || s.ID%2 == 0 && (s.ID != 0 || conn.IsServer):
		return fmt.Errorf("ID %d is even, or exceeds LastStreamID %d", s.ID, conn.LastStreamID)
	case !conn.IsServer && receive.RequestHead != nil || conn.IsServer != (s.Client == nil):
		return fmt.Errorf("RequestHead or Client does not match IsServer=%t", conn.IsServer)
	case conn.HasFailed() && s.Err == nil:
		return errors.New("the connection has an error, and the stream has none")
	case receive.WindowSize < initialWindow || receive.WindowSize > maxStreamWindow:
		return fmt.Errorf("WindowSize %d is not between %d and %d", receive.WindowSize, initialWindow, maxStreamWindow)
	case min(receive.Window, receive.ConsumedBytes) < 0 || receive.RemainingBytes < message.UnknownLength:
		return fmt.Errorf("a count is negative: Window=%d, ConsumedBytes=%d, RemainingBytes=%d", receive.Window, receive.ConsumedBytes, receive.RemainingBytes)
	case slices.ContainsFunc(receive.Chunks, func(chunk []byte) bool { return len(chunk) == 0 }):
		return errors.New("a chunk of the body is empty")
	}
	return s.validateSections()
}

func (s *StreamState) validateSections() error {
	if head := s.Receive.RequestHead; head != nil {
		if head.Err != nil && head.Err.Message == nil || head.Err == nil && (len(head.Method) == 0 || len(head.Target) == 0) {
			return errors.New("RequestHead has neither a method and a target nor a message error")
		}
	}
	sections := []*SectionState{s.Receive.RequestHead, s.Receive.Trailers}
	if s.Client != nil {
		if slices.ContainsFunc(s.Client.ResponseHeads, func(h *SectionState) bool { return h == nil || h.Status < 100 || h.Status > 999 }) {
			return errors.New("a response head has no status between 100 and 999")
		}
		sections = append(sections, s.Client.ResponseHeads...)
	}
	for _, section := range sections {
		if section == nil {
			continue
		}
		if err := message.ValidateFields(section.Fields); err != nil {
			return err
		}
	}
	return nil
}
