package http2

import (
	"errors"
	"fmt"
	"slices"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// Imported is a connection that was built from a State. Call BindStream for each stream before the
// connection is used. Then run every owner once, because pending Wake calls are not exported. To
// abandon the import, call Discard.
type Imported struct {
	Conn *Conn

	unboundStreams []*Stream // in index order; nil for a stream that has an owner
}

// BindStream gives a stream its owner, and returns the stream. Each index can be bound once.
func (i *Imported) BindStream(index StreamIndex, owner Waker) (*Stream, error) {
	if index < 1 || int(index) > len(i.unboundStreams) || i.unboundStreams[index-1] == nil {
		return nil, fmt.Errorf("HTTP/2 stream index %d already has an owner, or is not between 1 and %d", index, len(i.unboundStreams))
	}
	s := i.unboundStreams[index-1]
	i.unboundStreams[index-1], s.owner = nil, owner // no lock is needed, because no task uses the connection yet
	return s, nil
}

// CheckStreamOwners returns an error if a stream has no owner. Such a stream would never be closed.
func (i *Imported) CheckStreamOwners() error {
	if index := slices.IndexFunc(i.unboundStreams, func(s *Stream) bool { return s != nil }); index >= 0 {
		return fmt.Errorf("HTTP/2 stream index %d has no owner", index+1)
	}
	return nil
}

// ImportServer is like NewServer, but continues an exported connection. It does no I/O, and does not
// modify or retain state. t may be nil if state.HasFailed returns true.
//
// If limits.HeadSize or limits.MaxStreams differs from the advertised value, the connection sends
// SETTINGS. A lower limit applies only to streams that the client opens after it has acknowledged that
// frame.
func ImportServer(state *State, t transport.Transport, limits Limits, owner Waker, accept func(*Stream) Waker) (*Imported, error) {
	c := newConn(t, transport.NewReader(t), limits, owner)
	c.accept = accept
	imported, err := importConn(c, state)
	if advertised := &state.LocalSettings; err == nil && c.err == nil {
		if limits.HeadSize < advertised.HeadSize || limits.MaxStreams < advertised.MaxStreams {
			c.settings.retainLimits(advertised.HeadSize, advertised.MaxStreams)
		}
		if limits.HeadSize != advertised.HeadSize || limits.MaxStreams != advertised.MaxStreams {
			c.settings.send(c.framer, &limits, true)
		}
	}
	return imported, err
}

// ImportClient is like ImportServer, but for the client role. The connection keeps its exported
// HeadSize, MaxStreams and ResponseTimeout, because its requests were sent under those limits.
func ImportClient(state *State, t transport.Transport, limits Limits, owner Waker) (*Imported, error) {
	exported := &state.LocalSettings
	limits.HeadSize, limits.MaxStreams, limits.ResponseTimeout = exported.HeadSize, exported.MaxStreams, exported.ResponseTimeout
	return importConn(newConn(t, transport.NewReader(t), limits, owner), state)
}

// importConn restores state into the new connection c.
func importConn(c *Conn, state *State) (*Imported, error) {
	if err := state.validate(c.isServer()); err != nil {
		return nil, fmt.Errorf("invalid HTTP/2 state: %w", err)
	}
	if err := c.decoder.importTable(state.Input.HPACKTable); err != nil {
		return nil, fmt.Errorf("invalid HTTP/2 state: HPACKTable: %w", err)
	}
	importer{c}.restoreConn(state)
	return &Imported{Conn: c, unboundStreams: slices.Clone(c.activeStreams)}, nil
}

// importer restores a valid State into a new Conn.
type importer struct{ conn *Conn }

func (i importer) restoreConn(state *State) {
	c := i.conn
	c.scheme, c.err = state.Scheme, state.Err.Restore()
	c.requiresHTTP1.Store(state.RequiresHTTP1)
	c.lastStreamID, c.resetIDs.ids = state.LastStreamID, slices.Clone(state.ResetIDs)
	c.lastActiveTime, c.hasBecomeIdle = state.LastActiveTime.ToTime(), state.HasBecomeIdle
	budget := &state.FrameBudget
	c.frameBudget = controlFrameBudget{tokenCount: budget.TokenCount, refillTime: budget.RefillTime.ToTime(), expectedUpdateCount: budget.ExpectedUpdateCount}
	i.restoreSettings(&state.LocalSettings, &state.PeerSettings)
	i.restoreShutdown(&state.GoAway, &state.Delivery)
	i.restoreAdmission(&state.Admission)
	i.restoreLiveness(&state.Liveness)
	i.restoreInput(&state.Input, state.LocalSettings.HeadSize)
	for index := range state.Streams {
		i.restoreStream(&state.Streams[index])
	}
	i.restoreOutput(&state.Output)
}

func (i importer) restoreSettings(local *LocalSettingsState, peer *PeerSettingsState) {
	c := i.conn
	c.settings.unackedCount = local.UnackedCount
	if p := local.Previous; p != nil {
		c.settings.previous = &previousLimits{headSize: p.HeadSize, maxStreams: p.MaxStreams, ackTime: p.AckTime.ToTime(), lastStreamID: p.LastStreamID}
	}
	c.peerMaxStreams, c.peerMaxHeadSize, c.peerMaxFrameSize = peer.MaxStreams, peer.MaxHeadSize, peer.MaxFrameSize
	c.sendFlow.initialStreamWindow = peer.InitialStreamWindow
}

func (i importer) restoreShutdown(goAway *GoAwayState, delivery *DeliveryState) {
	c := i.conn
	c.goAway = goAwayState{
		stage: goAwayStage(slices.Index(goAwayStageNames, goAway.Stage)), stageStartTime: goAway.StageStartTime.ToTime(), lastStreamID: goAway.LastStreamID,
	}
	c.admission.isClosed.Store(c.goAway.stage != stageOpen)
	c.delivery = deliveryState{isComplete: delivery.IsComplete, progressTime: delivery.ProgressTime.ToTime(), isUnreachable: delivery.IsUnreachable}
}

func (i importer) restoreAdmission(state *AdmissionState) {
	a := &i.conn.admission
	a.resetCount, a.discardedBytes, a.largestBodySize = state.ResetCount, state.DiscardedBytes, state.LargestBodySize
}

func (i importer) restoreLiveness(state *LivenessState) {
	i.conn.liveness = livenessState{
		hasWritten: state.HasWritten, writeTime: state.WriteTime.ToTime(), suspectTime: state.SuspectTime.ToTime(),
		hostCheckTime: state.HostCheckTime.ToTime(), isHostFailing: state.IsHostFailing,
		isAwaitingPingAck: state.IsAwaitingPingAck, pingsSinceData: state.PingsSinceData,
	}
}

func (i importer) restoreInput(state *InputState, advertisedHeadSize int) {
	c := i.conn
	if len(state.Unread) > 0 {
		c.in.Preload(state.Unread)
	}
	c.unreturnedWindow = state.UnreturnedWindow
	switch {
	case state.IsAwaitingClientPreface:
		c.preface = awaitingClientPreface
	case state.IsAwaitingSettings:
		c.preface = awaitingSettings
	}
	if state.Block != nil {
		i.restoreBlock(state.Block, advertisedHeadSize)
	}
}

func (i importer) restoreBlock(state *BlockState, advertisedHeadSize int) {
	c := i.conn
	sizeLimit := max(advertisedHeadSize, c.settings.getHeadSizeLimit(state.StreamID, &c.limits))
	c.block = incomingBlock{
		headers: newHeaderSection(sizeLimit, c.isServer()), streamID: state.StreamID, endsStream: state.EndsStream,
		fragments: slices.Clone(state.Fragments), startTime: state.StartTime.ToTime(),
	}
	if state.IsSelfDependent {
		c.block.headers.err = errSelfDependency
	}
	// Make the framer read the header of a HEADERS frame without END_HEADERS. It then requires the
	// next frame to be CONTINUATION, as the exported connection's framer did.
	var header [frameHeaderSize]byte
	putFrameHeader(&header, 0, xhttp2.FrameHeaders, 0, state.StreamID)
	c.frameReader.Reset(header[:])
	_, _ = c.framer.ReadFrameHeader() // a new framer accepts this header
}

// restoreOutput restores the sending side. Call it after the streams are restored, because state.Queue
// refers to them.
func (i importer) restoreOutput(state *OutputState) {
	c, f := i.conn, &i.conn.sendFlow
	c.out.Restore(state.Unsent, 0)
	c.lastFlushedStreamID, c.isTableSizeSent, c.hasWriteFailed = state.LastFlushedStreamID, state.IsTableSizeSent, state.HasWriteFailed
	c.writeProgressTime = state.WriteProgressTime.ToTime()
	f.window, f.peakWindow, f.isWriteBlocked = state.Window, state.PeakWindow, state.IsWriteBlocked
	for _, index := range state.Queue {
		f.enqueue(c.activeStreams[index-1])
	}
}

func (i importer) restoreStream(state *StreamState) {
	s := i.conn.newStream()
	s.owner, s.id, s.err = noopWaker{}, state.ID, state.Err.Restore()
	switch {
	case state.IsPeerCancelled:
		s.peerState.Store(uint32(transport.PeerCancelled))
	case s.err != nil:
		s.peerState.Store(uint32(transport.PeerClosed))
	}
	if state.RelayedReset != nil {
		s.relayedReset = new(ResetError(state.RelayedReset.Code))
	}
	restoreSendSide(s, &state.Send)
	i.restoreReceiveSide(s, &state.Receive)
	if state.Client != nil {
		restoreClientStream(s, state.Client)
	}
	if s.isOpen() {
		i.conn.openStreams.add(s.id, s)
	}
}

func restoreSendSide(s *Stream, state *StreamSendState) {
	s.head, s.isHeadInterim, s.isFinalHeadSent = append(s.head, state.Head...), state.IsHeadInterim, state.IsFinalHeadSent
	s.out.Restore(state.Unsent, 0)
	s.trailers, s.trailerSize = append(s.trailers, state.Trailers...), state.TrailerSize
	s.isEndPending, s.isEndSent, s.sentBytes, s.sendWindow = state.IsEndPending, state.IsEndSent, state.SentBytes, state.Window
}

func (i importer) restoreReceiveSide(s *Stream, state *StreamReceiveState) {
	s.receivedHead, s.receivedTrailers = restoreSection(state.RequestHead), restoreSection(state.Trailers)
	s.isFinalHeadReceived, s.isEndReceived, s.isBodyConsumed = state.IsFinalHeadReceived, state.IsEndReceived, state.IsBodyConsumed
	b := &s.recv
	for _, chunk := range state.Chunks {
		b.chunks = append(b.chunks, (*transport.Buffer)(nil).Append(chunk))
	}
	b.remainingBytes, b.isWindowFixed = state.RemainingBytes, state.IsWindowFixed
	b.windowSize, b.window, b.consumedBytes = state.WindowSize, state.Window, state.ConsumedBytes
	i.conn.remainingWindowBudget -= b.windowSize - initialWindow
	if state.WithheldUntil != 0 {
		s.setWithheldUntil(state.WithheldUntil.ToTime())
	}
}

func restoreClientStream(s *Stream, state *ClientStreamState) {
	c := s.conn
	s.isHeadRequest, s.hasResponseHead, s.hasNonContinueHead = state.IsHeadRequest, state.HasResponseHead, state.HasNonContinueHead
	for _, head := range state.ResponseHeads {
		s.responseHeads = append(s.responseHeads, restoreSection(head))
	}
	s.profile = RequestProfile{
		IsExclusive: state.IsExclusive, headSize: state.HeadSize, bodySize: state.BodySize, isGRPC: state.IsGRPC, isIdempotent: state.IsIdempotent,
	}
	s.profile.rejection, _ = errors.AsType[*RejectedError](state.Rejection.Restore())
	if state.IsExclusive {
		c.admission.isClosed.Store(true)
	}
	s.reservedWindow, s.isThrottled = state.ReservedWindow, state.IsThrottled
	c.sendFlow.reservedWindow += s.reservedWindow
	c.sendFlow.hasThrottledStream = c.sendFlow.hasThrottledStream || s.isThrottled
	if state.IsLargeDownload {
		s.markLargeDownload()
	}
}

func restoreSection(state *SectionState) *headerSection {
	if state == nil {
		return nil
	}
	s := newHeaderSection(0, false) // no field is decoded into it, so it needs no size limit
	s.pseudoHeaders[pseudoMethod], s.pseudoHeaders[pseudoPath] = s.copyBytes(state.Method), s.copyBytes(state.Target)
	s.pseudoHeaders[pseudoAuthority] = s.copyBytes(state.Authority)
	s.status, s.length = state.Status, state.Length
	s.err, _ = errors.AsType[*message.Error](state.Err.Restore())
	if state.AcceptsTrailers {
		s.kinds = 1 << message.TE
	}
	for _, f := range state.Fields {
		s.fields.Append(s.copyBytes(f.Name), s.copyBytes(f.Value), message.KindOf(f.Name)).IsSensitive = f.IsSensitive
		if string(f.Name) == "Cookie" {
			s.cookieCount++
		}
	}
	return s
}
