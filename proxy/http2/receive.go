package http2

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// readsPerStep bounds the reads in one Step, so that stream owners and other connections can run.
const readsPerStep = 8

// receiveFrames handles the frames that have arrived, and reports whether more may be available.
func (c *Conn) receiveFrames() (hasMore bool, err error) {
	for readCount := 0; ; {
		if c.isReadPaused() {
			return true, nil
		}
		isHandled, err := c.receiveFrame()
		switch {
		case err != nil:
			return false, err
		case isHandled:
			continue
		case readCount == readsPerStep:
			return true, nil
		}
		readCount++
		switch err := c.in.Fill(transport.LargeBufferSize); err {
		case nil:
		case transport.ErrWouldBlock:
			return false, nil
		case io.EOF:
			return false, errConnClosed
		default:
			return false, err
		}
	}
}

// isReadPaused reports whether a server has stopped reading because too much output is pending. A
// client never stops reading, so that it cannot deadlock with the upstream.
func (c *Conn) isReadPaused() bool { return c.isServer() && len(c.out.Unsent()) > 4*batchSize }

// receiveFrame handles the next frame, if it is completely buffered.
func (c *Conn) receiveFrame() (isHandled bool, err error) {
	unread := c.in.Unread()
	if c.preface == awaitingClientPreface {
		return c.receivePreface(unread)
	}
	if len(unread) < frameHeaderSize {
		return false, nil
	}
	if c.preface == awaitingSettings && xhttp2.FrameType(unread[3]) != xhttp2.FrameSettings {
		return false, newProtocolError("the first frame is not SETTINGS; the peer may not support HTTP/2")
	}
	size := frameHeaderSize + (int(unread[0])<<16 | int(unread[1])<<8 | int(unread[2]))
	if size > frameHeaderSize+maxFrameSize {
		return false, connectionError{xhttp2.ErrCodeFrameSize, fmt.Sprintf("frame size %d exceeds the maximum of %d", size-frameHeaderSize, maxFrameSize)}
	}
	if len(unread) < size {
		return false, nil
	}
	c.in.Consume(size)
	c.liveness.recordFrame()
	kind, flags := xhttp2.FrameType(unread[3]), xhttp2.Flags(unread[4])
	id := binary.BigEndian.Uint32(unread[5:]) & maxStreamID
	// DATA and HEADERS frames are handled here if they need no parsing, because the framer would copy
	// them. END_STREAM is the same bit in both types.
	payload, endStream := unread[frameHeaderSize:size], flags.Has(xhttp2.FlagDataEndStream)
	switch otherFlags := flags &^ xhttp2.FlagDataEndStream; {
	case id == 0 || c.block.headers != nil: // the framer checks what is allowed here
	case kind == xhttp2.FrameData && otherFlags == 0:
		return true, c.onData(id, payload, len(payload), endStream)
	case kind == xhttp2.FrameHeaders && otherFlags == xhttp2.FlagHeadersEndHeaders:
		c.beginBlock(id, endStream)
		return true, c.onFragment(payload, true)
	}
	c.frameReader.Reset(unread[:size])
	frame, err := c.framer.ReadFrame()
	if err != nil {
		return true, c.onInvalidFrame(kind, err)
	}
	return true, c.onFrame(frame)
}

func (c *Conn) receivePreface(unread []byte) (isHandled bool, err error) {
	n := min(len(unread), len(xhttp2.ClientPreface))
	if string(unread[:n]) != xhttp2.ClientPreface[:n] {
		return false, newProtocolError("malformed preface")
	}
	if n < len(xhttp2.ClientPreface) {
		return false, nil
	}
	c.in.Consume(n)
	c.preface = awaitingSettings
	return true, nil
}

func (c *Conn) onInvalidFrame(kind xhttp2.FrameType, err error) error {
	// Dropping a HEADERS frame without decoding it would corrupt the HPACK state.
	if streamErr, ok := errors.AsType[xhttp2.StreamError](err); ok && kind != xhttp2.FrameHeaders {
		return c.resetStream(streamErr.StreamID, streamErr.Code, fmt.Errorf("malformed %v frame", kind))
	}
	code := xhttp2.ErrCodeProtocol
	if connErr, ok := errors.AsType[xhttp2.ConnectionError](err); ok {
		code = xhttp2.ErrCode(connErr)
	} else if errors.Is(err, io.ErrUnexpectedEOF) { // the frame is too short for its flags
		code = xhttp2.ErrCodeFrameSize
	}
	return connectionError{code, fmt.Sprintf("malformed or misplaced %v frame", kind)}
}

func (c *Conn) onFrame(frame xhttp2.Frame) (err error) {
	switch f := frame.(type) {
	case *xhttp2.DataFrame:
		return c.onData(f.StreamID, f.Data(), int(f.Length), f.StreamEnded())
	case *xhttp2.HeadersFrame:
		return c.onHeaders(f)
	case *xhttp2.ContinuationFrame:
		err = c.onFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *xhttp2.WindowUpdateFrame:
		if err = c.onWindowUpdate(f); err == nil && c.frameBudget.consumeExpectedUpdate() {
			return nil
		}
	case *xhttp2.RSTStreamFrame:
		err = c.onReset(f)
	case *xhttp2.SettingsFrame:
		err = c.onSettings(f)
	case *xhttp2.PingFrame:
		c.onPing(f)
	case *xhttp2.GoAwayFrame:
		c.onGoAway(f)
	case *xhttp2.PushPromiseFrame:
		err = newProtocolError("received PUSH_PROMISE, but server push is disabled")
	case *xhttp2.PriorityFrame:
		if f.StreamDep == f.StreamID {
			err = c.resetStream(f.StreamID, xhttp2.ErrCodeProtocol, errSelfDependency)
		}
	}
	if err != nil {
		return err
	}
	return c.frameBudget.consume(c.now)
}

var (
	errConnClosed     = errors.New("the HTTP/2 connection was closed")
	errIdleStream     = newProtocolError("received a frame on a stream that was never opened")
	errSelfDependency = message.NewMalformedError("a stream depends on itself")
	errFrameAfterEnd  = message.NewMalformedError("received a frame after END_STREAM")
)

func (c *Conn) isIdleStreamID(id uint32) bool { return id > c.lastStreamID || id%2 == 0 }

// resetStream handles a stream error caused by the peer (RFC 9113 §5.4.2).
func (c *Conn) resetStream(id uint32, code xhttp2.ErrCode, cause error) error {
	if c.isIdleStreamID(id) { // an idle stream cannot be reset (RFC 9113 §6.4)
		return connectionError{code, cause.Error()}
	}
	if s := c.openStreams.find(id); s != nil {
		s.abort(cause)
	}
	c.writeReset(id, code)
	return c.frameBudget.consume(c.now)
}

func (c *Conn) writeReset(id uint32, code xhttp2.ErrCode) {
	_ = c.framer.WriteRSTStream(id, code)
	c.recordReset()
	if c.isServer() {
		c.resetIDs.add(id)
	}
}

// isRecentlyReset reports whether frames on a closed stream may have been sent before the peer
// received this end's RST_STREAM. Such frames are ignored (RFC 9113 §5.1).
func (c *Conn) isRecentlyReset(id uint32) bool {
	return !c.isServer() || c.resetIDs.contains(id) || c.goAway.stage == stageFinal && id > c.goAway.lastStreamID
}

// onData handles a DATA frame. frameSize is the length of data and its padding.
func (c *Conn) onData(id uint32, data []byte, frameSize int, endStream bool) error {
	if c.unreturnedWindow += frameSize; c.unreturnedWindow >= connWindow/2 {
		_ = c.framer.WriteWindowUpdate(0, uint32(c.unreturnedWindow))
		c.unreturnedWindow = 0
	}
	c.liveness.pingsSinceData = 0
	s := c.openStreams.find(id)
	switch {
	case c.isIdleStreamID(id):
		return errIdleStream
	case s == nil && c.isRecentlyReset(id):
	case s == nil || s.isEndReceived:
		return c.resetStream(id, xhttp2.ErrCodeStreamClosed, errFrameAfterEnd)
	case frameSize > s.recv.window:
		return c.resetStream(s.id, xhttp2.ErrCodeFlowControl, errors.New("the peer exceeded the stream's flow-control window"))
	default:
		if err := s.receiveData(data, frameSize, endStream); err != nil {
			return c.resetStream(s.id, xhttp2.ErrCodeProtocol, err)
		}
	}
	if len(data) == 0 && (s == nil || !endStream) {
		return c.frameBudget.consume(c.now)
	}
	return nil
}

func (c *Conn) onReset(f *xhttp2.RSTStreamFrame) error {
	if c.isIdleStreamID(f.StreamID) {
		return errIdleStream
	}
	if f.ErrCode != xhttp2.ErrCodeNo || c.isServer() {
		c.recordReset()
	} else if c.admission.recordDiscardedBody() {
		c.beginShutdown()
	}
	c.recordErrorCode(f.ErrCode)
	s := c.openStreams.find(f.StreamID)
	if s == nil {
		return nil
	}
	if f.ErrCode == xhttp2.ErrCodeEnhanceYourCalm && !c.isServer() && s.profile.rejection == nil {
		c.beginShutdown() // the server's limit may be per connection, so a retry must use another connection
	}
	switch rejection := s.getRejection(f.ErrCode, true); {
	case rejection != nil:
		s.abort(rejection)
	case f.ErrCode == xhttp2.ErrCodeRefusedStream && !s.hasResponseStarted():
		s.abort(ErrStreamRefused)
	default:
		s.abort(ResetError(f.ErrCode))
	}
	return nil
}

func (c *Conn) onSettings(f *xhttp2.SettingsFrame) error {
	if f.IsAck() {
		c.settings.recordAck(c.now, c.lastStreamID)
		return nil
	}
	const maxSettings = 32 // each setting may update every stream
	if f.NumSettings() > maxSettings {
		return errFrameFlood
	}
	c.preface = prefaceComplete
	if err := f.ForeachSetting(c.applySetting); err != nil {
		return err
	}
	return c.framer.WriteSettingsAck()
}

// applySetting applies one of the peer's settings. SETTINGS_MAX_FRAME_SIZE and
// SETTINGS_HEADER_TABLE_SIZE do not affect the output, which uses the default frame size and no
// dynamic table.
func (c *Conn) applySetting(setting xhttp2.Setting) error {
	if code, isInvalid := errors.AsType[xhttp2.ConnectionError](setting.Valid()); isInvalid {
		return connectionError{xhttp2.ErrCode(code), fmt.Sprintf("invalid %v", setting.ID)}
	}
	switch setting.ID {
	case xhttp2.SettingMaxConcurrentStreams:
		c.peerMaxStreams = int(min(setting.Val, uint32(c.limits.MaxStreams)))
	case xhttp2.SettingMaxFrameSize:
		c.peerMaxFrameSize = setting.Val
	case xhttp2.SettingMaxHeaderListSize:
		c.peerMaxHeadSize = int64(setting.Val)
	case xhttp2.SettingInitialWindowSize:
		return c.sendFlow.setInitialStreamWindow(int64(setting.Val), c.activeStreams)
	}
	return nil
}

func (c *Conn) onWindowUpdate(f *xhttp2.WindowUpdateFrame) error {
	c.sendFlow.wakeThrottledStreams(c.activeStreams)
	if c.goAway.stage == stageFirstGoAwaySent {
		c.delivery.progressTime = c.now
	}
	switch s := c.openStreams.find(f.StreamID); {
	case f.StreamID == 0:
		return c.sendFlow.addWindow(int64(f.Increment))
	case c.isIdleStreamID(f.StreamID):
		return errIdleStream
	case s != nil && !s.addSendWindow(int64(f.Increment)):
		return c.resetStream(s.id, xhttp2.ErrCodeFlowControl, errWindowOverflow)
	}
	return nil
}
