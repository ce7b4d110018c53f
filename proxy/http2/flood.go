package http2

import (
	"slices"
	"time"

	xhttp2 "golang.org/x/net/http2"
)

const (
	maxFrameTokens       = 2000
	frameTokensPerSecond = 200
)

var errFrameFlood = connectionError{xhttp2.ErrCodeEnhanceYourCalm, "too many control frames or empty frames"}

// controlFrameBudget is a token bucket for received frames that cost CPU and carry no message, such as
// RST_STREAM, PING, SETTINGS and empty frames. Each such frame costs one token. The capacity is
// maxFrameTokens and the refill rate is frameTokensPerSecond. Sending a frame on a stream also adds
// tokens, because a normal peer responds with WINDOW_UPDATE and PING.
type controlFrameBudget struct {
	tokenCount int
	refillTime time.Time // when tokens were last added for elapsed time

	// expectedUpdateCount is the number of WINDOW_UPDATE frames that the peer may send without using a
	// token. It grows by one for each KiB that is sent to the peer. It has no maximum, because a peer
	// with large windows may have megabytes of data still to read.
	expectedUpdateCount int64
}

func (b *controlFrameBudget) refill(payloadSize int) {
	b.tokenCount = min(b.tokenCount+4+payloadSize>>10, maxFrameTokens)
	b.expectedUpdateCount += int64(payloadSize >> 10)
}

// consumeExpectedUpdate decrements expectedUpdateCount, and reports false if it was already zero.
func (b *controlFrameBudget) consumeExpectedUpdate() bool {
	if b.expectedUpdateCount == 0 {
		return false
	}
	b.expectedUpdateCount--
	return true
}

func (b *controlFrameBudget) consume(now time.Time) error {
	if newTokens := int(now.Sub(b.refillTime) / (time.Second / frameTokensPerSecond)); newTokens > 0 {
		b.tokenCount, b.refillTime = min(b.tokenCount+newTokens, maxFrameTokens), now
	}
	if b.tokenCount--; b.tokenCount < 0 {
		return errFrameFlood
	}
	return nil
}

const maxRecentStreamIDs = 512

// recentStreamIDs is a ring buffer of the last maxRecentStreamIDs stream IDs that were added.
type recentStreamIDs struct {
	ids  []uint32
	next int
}

func (r *recentStreamIDs) add(id uint32) {
	if len(r.ids) < maxRecentStreamIDs {
		r.ids = append(r.ids, id)
		return
	}
	r.ids[r.next] = id
	r.next = (r.next + 1) % maxRecentStreamIDs
}

func (r *recentStreamIDs) contains(id uint32) bool { return slices.Contains(r.ids, id) }

// list returns the IDs, oldest first.
func (r *recentStreamIDs) list() []uint32 { return slices.Concat(r.ids[r.next:], r.ids[:r.next]) }
