package http2

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

var errDiscarded = errors.New("the HTTP/2 connection was handed over")

// Export returns the state of c and of its streams, and then discards c. It does no I/O. The owners of
// c and of its streams must have stopped.
//
// The state does not include data that a stream has already returned from Next or ReadHead.
func Export(c *Conn) *State {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := exporter{c}.exportConn()
	discard(c)
	return state
}

// Discard ends c without sending anything to the peer and without waking any owner. Later calls on c
// and its streams write nothing. Stream.Close still releases a stream's memory.
func Discard(c *Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	discard(c)
}

func discard(c *Conn) {
	c.owner = noopWaker{}
	for _, s := range c.activeStreams {
		s.owner = noopWaker{}
	}
	c.fail(errDiscarded)
}

// ListOwners returns the owners of the streams that are not closed, in the order of their indexes.
func ListOwners(c *Conn) []Waker {
	c.mu.Lock()
	defer c.mu.Unlock()
	owners := make([]Waker, len(c.activeStreams))
	for i, s := range c.activeStreams {
		owners[i] = s.owner
	}
	return owners
}

// CountOwners returns the length of the result of ListOwners.
func CountOwners(c *Conn) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.activeStreams)
}

// Index returns the index that Export gives the stream. Closing another stream of the connection may
// change it.
func (s *Stream) Index() StreamIndex {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return StreamIndex(s.activeIndex + 1)
}

// exporter converts a Conn to a State. The caller of its methods must hold conn.mu.
type exporter struct{ conn *Conn }

func (e exporter) exportConn() *State {
	c := e.conn
	state := &State{
		IsServer: c.isServer(), Scheme: c.scheme, Err: ExportError(c.err), RequiresHTTP1: c.requiresHTTP1.Load(),
		Input: e.exportInput(), Output: e.exportOutput(), LocalSettings: e.exportLocalSettings(),
		PeerSettings: PeerSettingsState{
			MaxStreams: c.peerMaxStreams, MaxHeadSize: c.peerMaxHeadSize, MaxFrameSize: c.peerMaxFrameSize,
			InitialStreamWindow: c.sendFlow.initialStreamWindow,
		},
		FrameBudget: FrameBudgetState{
			TokenCount: c.frameBudget.tokenCount, RefillTime: monotime.FromTime(c.frameBudget.refillTime),
			ExpectedUpdateCount: c.frameBudget.expectedUpdateCount,
		},
		Streams: make([]StreamState, len(c.activeStreams)), LastStreamID: c.lastStreamID, ResetIDs: c.resetIDs.list(),
		LastActiveTime: monotime.FromTime(c.lastActiveTime), HasBecomeIdle: c.hasBecomeIdle,
		GoAway: GoAwayState{
			Stage: goAwayStageNames[c.goAway.stage], StageStartTime: monotime.FromTime(c.goAway.stageStartTime), LastStreamID: c.goAway.lastStreamID,
		},
		Delivery: DeliveryState{
			IsComplete: c.delivery.isComplete, ProgressTime: monotime.FromTime(c.delivery.progressTime), IsUnreachable: c.delivery.isUnreachable,
		},
		Admission: AdmissionState{
			ResetCount: c.admission.resetCount, DiscardedBytes: c.admission.discardedBytes, LargestBodySize: c.admission.largestBodySize,
		},
		Liveness: e.exportLiveness(),
	}
	for i, s := range c.activeStreams {
		state.Streams[i] = e.exportStream(s)
	}
	return state
}

func (e exporter) exportInput() InputState {
	c := e.conn
	if c.err != nil { // no more input is read, and the decoder may have stopped within a block
		return InputState{IsAwaitingSettings: c.preface != prefaceComplete}
	}
	state := InputState{
		Unread: bytes.Clone(c.in.Unread()), UnreturnedWindow: c.unreturnedWindow, HPACKTable: c.decoder.exportTable(),
		IsAwaitingClientPreface: c.preface == awaitingClientPreface, IsAwaitingSettings: c.preface == awaitingSettings,
	}
	if b := &c.block; b.headers != nil {
		state.Block = &BlockState{
			StreamID: b.streamID, EndsStream: b.endsStream, IsSelfDependent: b.headers.err == errSelfDependency,
			Fragments: b.fragments, StartTime: monotime.FromTime(b.startTime),
		}
	}
	return state
}

func (e exporter) exportOutput() OutputState {
	c := e.conn
	state := OutputState{
		Unsent: bytes.Clone(c.out.Unsent()), LastFlushedStreamID: c.lastFlushedStreamID, IsTableSizeSent: c.isTableSizeSent,
		IsWriteBlocked: c.sendFlow.isWriteBlocked, HasWriteFailed: c.hasWriteFailed, WriteProgressTime: monotime.FromTime(c.writeProgressTime),
		Window: c.sendFlow.window, PeakWindow: c.sendFlow.peakWindow,
	}
	for _, s := range c.sendFlow.queue {
		state.Queue = append(state.Queue, StreamIndex(s.activeIndex+1))
	}
	return state
}

func (e exporter) exportLocalSettings() LocalSettingsState {
	c := e.conn
	state := LocalSettingsState{
		HeadSize: c.limits.HeadSize, MaxStreams: c.limits.MaxStreams, ResponseTimeout: c.limits.ResponseTimeout,
		UnackedCount: c.settings.unackedCount,
	}
	// The previous limits are exported only while they still apply. Otherwise retainLimits would apply
	// them again after a later change of the limits.
	p := c.settings.previous
	if p != nil && (p.getMaxStreams(time.Now()) > 0 || slices.ContainsFunc(c.activeStreams, func(s *Stream) bool { return p.coversStream(s.id) })) {
		state.Previous = &PreviousLimitsState{HeadSize: p.headSize, MaxStreams: p.maxStreams, AckTime: monotime.FromTime(p.ackTime), LastStreamID: p.lastStreamID}
	}
	return state
}

func (e exporter) exportLiveness() LivenessState {
	l := &e.conn.liveness
	return LivenessState{
		HasWritten: l.hasWritten, WriteTime: monotime.FromTime(l.writeTime), SuspectTime: monotime.FromTime(l.suspectTime),
		HostCheckTime: monotime.FromTime(l.hostCheckTime), IsHostFailing: l.isHostFailing,
		IsAwaitingPingAck: l.isAwaitingPingAck, PingsSinceData: l.pingsSinceData,
	}
}

func (e exporter) exportStream(s *Stream) StreamState {
	state := StreamState{
		ID: s.id, Err: ExportError(s.err), IsPeerCancelled: s.PeerState() == transport.PeerCancelled,
		Send: StreamSendState{
			Head: bytes.Clone(s.head), IsHeadInterim: s.isHeadInterim, IsFinalHeadSent: s.isFinalHeadSent,
			Unsent: bytes.Clone(s.out.Unsent()), Trailers: bytes.Clone(s.trailers), TrailerSize: s.trailerSize,
			IsEndPending: s.isEndPending, IsEndSent: s.isEndSent, SentBytes: s.sentBytes, Window: s.sendWindow,
		},
		Receive: StreamReceiveState{
			IsFinalHeadReceived: s.isFinalHeadReceived, RemainingBytes: s.recv.remainingBytes, Trailers: exportSection(s.receivedTrailers),
			IsEndReceived: s.isEndReceived, IsBodyConsumed: s.isBodyConsumed, WithheldUntil: monotime.FromTime(s.withheldUntil),
			WindowSize: s.recv.windowSize, Window: s.recv.window, ConsumedBytes: s.recv.consumedBytes, IsWindowFixed: s.recv.isWindowFixed,
		},
	}
	for _, chunk := range s.recv.chunks {
		state.Receive.Chunks = append(state.Receive.Chunks, bytes.Clone(chunk.Bytes()))
	}
	if s.relayedReset != nil {
		state.RelayedReset = &ResetState{uint32(*s.relayedReset)}
	}
	if e.conn.isServer() {
		state.Receive.RequestHead = exportSection(s.receivedHead)
	} else {
		state.Client = exportClientStream(s)
	}
	return state
}

func exportClientStream(s *Stream) *ClientStreamState {
	p := &s.profile
	state := &ClientStreamState{
		IsHeadRequest: s.isHeadRequest, HasResponseHead: s.hasResponseHead, HasNonContinueHead: s.hasNonContinueHead,
		IsExclusive: p.IsExclusive, HeadSize: p.headSize, BodySize: p.bodySize, IsGRPC: p.isGRPC, IsIdempotent: p.isIdempotent,
		ReservedWindow: s.reservedWindow, IsThrottled: s.isThrottled, IsLargeDownload: s.isLargeDownload,
	}
	if p.rejection != nil {
		state.Rejection = ExportError(p.rejection)
	}
	for _, head := range s.responseHeads {
		state.ResponseHeads = append(state.ResponseHeads, exportSection(head))
	}
	return state
}

// exportSection copies the section's bytes, because Stream.Close returns their storage to a pool.
func exportSection(s *headerSection) *SectionState {
	if s == nil {
		return nil
	}
	state := &SectionState{
		Method: bytes.Clone(s.pseudoHeaders[pseudoMethod]), Target: bytes.Clone(s.pseudoHeaders[pseudoPath]),
		Authority: bytes.Clone(s.pseudoHeaders[pseudoAuthority]), AcceptsTrailers: s.kinds.Has(message.TE),
		Status: s.status, Length: s.length, Fields: s.fields.Export(),
	}
	if s.err != nil {
		state.Err = ExportError(s.err)
	}
	return state
}
