package http2

import (
	"time"

	xhttp2 "golang.org/x/net/http2"
)

// settingsAckGracePeriod is the delay between the client's acknowledgement of a lower stream limit and the
// enforcement of that limit. Another thread of the client may still be writing a request when the
// acknowledgement is sent. See also pingAckGrace.
const settingsAckGracePeriod = pingAckGrace

// localSettings tracks the SETTINGS frames that this end has sent. The advertised limits change only
// when ImportServer is called with different Limits.
type localSettings struct {
	unackedCount int
	previous     *previousLimits // nil unless a limit was lowered
}

// previousLimits holds the highest limits that the client may still rely on (RFC 9113 §6.5.3).
type previousLimits struct {
	headSize   int
	maxStreams int

	ackTime      time.Time // when the client acknowledged the lower limits; zero until then
	lastStreamID uint32    // the last stream that was opened before ackTime
}

// send queues a SETTINGS frame that advertises limits.
func (s *localSettings) send(framer *xhttp2.Framer, limits *Limits, isServer bool) {
	roleSetting := xhttp2.Setting{ID: xhttp2.SettingEnablePush, Val: 0}
	if isServer {
		roleSetting = xhttp2.Setting{ID: xhttp2.SettingMaxConcurrentStreams, Val: uint32(limits.MaxStreams)}
	}
	_ = framer.WriteSettings(roleSetting, xhttp2.Setting{ID: xhttp2.SettingMaxHeaderListSize, Val: uint32(limits.HeadSize)})
	s.unackedCount++
}

// retainLimits keeps the given limits in force until every SETTINGS frame is acknowledged.
func (s *localSettings) retainLimits(headSize, maxStreams int) {
	if p := s.previous; p != nil {
		headSize, maxStreams = max(headSize, p.headSize), max(maxStreams, p.maxStreams)
	}
	s.previous = &previousLimits{headSize: headSize, maxStreams: maxStreams}
}

func (s *localSettings) recordAck(now time.Time, lastStreamID uint32) {
	s.unackedCount = max(s.unackedCount-1, 0)
	if p := s.previous; p != nil && s.unackedCount == 0 && p.ackTime.IsZero() {
		p.ackTime, p.lastStreamID = now, lastStreamID
	}
}

// getHeadSizeLimit returns the limit for a header section on a stream. A limit that is lowered after a
// stream was opened does not apply to the stream's trailers.
func (s *localSettings) getHeadSizeLimit(streamID uint32, limits *Limits) int {
	if p := s.previous; p != nil && p.coversStream(streamID) {
		return max(p.headSize, limits.HeadSize)
	}
	return limits.HeadSize
}

// getStreamLimit returns the number of concurrent streams that the client may open.
func (s *localSettings) getStreamLimit(now time.Time, limits *Limits) int {
	if s.previous == nil {
		return limits.MaxStreams
	}
	return max(s.previous.getMaxStreams(now), limits.MaxStreams)
}

func (p *previousLimits) coversStream(id uint32) bool {
	return p.ackTime.IsZero() || id <= p.lastStreamID
}

// getMaxStreams returns the previous stream limit, or zero if that limit has expired.
func (p *previousLimits) getMaxStreams(now time.Time) int {
	if p.ackTime.IsZero() || now.Before(p.ackTime.Add(settingsAckGracePeriod)) {
		return p.maxStreams
	}
	return 0
}
