package buffering

import (
	"fmt"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// State is the state of a Receiver, from which another process continues. The received bytes are in
// the state of its replay.Body, or still in the client's connection.
//
// It is part of the handover format. gob encodes the field names, so they must not change.
type State struct {
	Phase         phase
	IsPrefetching bool
	SampleStart   monotime.Instant
	SampleOffset  int64
	LastProgress  monotime.Instant
	ReceivedBytes int64
}

// Validate returns an error for a State that Export cannot have produced. s may be nil.
func (s *State) Validate() error {
	if s != nil && (s.Phase > phaseSlow || s.SampleOffset < 0 || s.SampleOffset > s.ReceivedBytes) {
		return fmt.Errorf("invalid request buffering state: Phase=%d, SampleOffset=%d, ReceivedBytes=%d", s.Phase, s.SampleOffset, s.ReceivedBytes)
	}
	return nil
}

// Export returns the state of r. Call it in place of Stop, before Receive has returned a final result.
// Export r.Body and the client's connection afterwards.
func (r *Receiver) Export() State {
	s := State{
		Phase: r.phase, IsPrefetching: r.prefetcher != nil, SampleStart: monotime.FromTime(r.sampleStart), SampleOffset: r.sampleOffset,
		LastProgress: monotime.FromTime(r.lastProgress), ReceivedBytes: r.receivedBytes,
	}
	// A prefetch raises the socket's low-water mark, and the importing process gets the same socket.
	// endPrefetch therefore resets the mark. The next Receive raises it again.
	r.endPrefetch()
	return s
}

// Import is called in place of Start, and continues from s. It does not read or write.
func (r *Receiver) Import(s *State, client message.Source) {
	r.client, r.phase, r.sampleStart, r.sampleOffset = client, s.Phase, s.SampleStart.ToTime(), s.SampleOffset
	r.lastProgress, r.receivedBytes = s.LastProgress.ToTime(), s.ReceivedBytes
	if s.IsPrefetching {
		r.prefetcher, _ = client.(transport.Prefetcher)
	}
	if r.phase == phaseDeferred {
		r.setWindowFixed(true)
	}
}
