package streamframe

import (
	"crypto/rand"
	"encoding/binary"
)

const (
	opcodeClose     = 8
	finalBit        = 0x80
	maskBit         = 0x80
	statusGoingAway = 1001 // RFC 6455 §7.4.1
)

// Advance implements Tracker.
func (t *WebSocketTracker) Advance(p []byte) int {
	n := 0
	if t.Payload == 0 {
		n = t.readHeader(p)
	}
	payloadBytes := min(t.Payload, uint64(len(p)-n))
	t.Payload -= payloadBytes
	return n + int(payloadBytes)
}

// readHeader returns the number of bytes at the start of p that belong to the current frame's header.
func (t *WebSocketTracker) readHeader(p []byte) int {
	header, earlierBytes := p, int(t.Have)
	if earlierBytes > 0 || len(p) < len(t.Header) { // the header may be split between two calls
		header = t.Header[:earlierBytes+copy(t.Header[earlierBytes:], p)]
	}
	if len(header) < 2 || len(header) < getHeaderSize(header) {
		t.Have = uint8(len(header))
		return len(p)
	}
	t.Have, t.Payload = 0, getPayloadSize(header)
	t.SawClose = t.SawClose || header[0]&0x0f == opcodeClose
	return getHeaderSize(header) - earlierBytes
}

// getHeaderSize needs only the first two bytes of header.
func getHeaderSize(header []byte) int {
	size := 2
	if header[1]&maskBit != 0 {
		size += 4
	}
	switch header[1] &^ maskBit {
	case 126:
		size += 2
	case 127:
		size += 8
	}
	return size
}

func getPayloadSize(header []byte) uint64 {
	switch size := header[1] &^ maskBit; size {
	case 126:
		return uint64(binary.BigEndian.Uint16(header[2:]))
	case 127:
		return binary.BigEndian.Uint64(header[2:])
	default:
		return uint64(size)
	}
}

// AtBoundary implements Tracker. The end of any frame is a boundary, because a Close frame may come
// between the fragments of a message (RFC 6455 §5.4).
func (t *WebSocketTracker) AtBoundary() bool { return t.Have == 0 && t.Payload == 0 }

// IsClosed reports whether a complete Close frame has been seen.
func (t *WebSocketTracker) IsClosed() bool { return t.SawClose && t.AtBoundary() }

// NewClientCloseFrame returns a Close frame with status 1001 (going away) to send to the client.
func NewClientCloseFrame() []byte {
	return binary.BigEndian.AppendUint16([]byte{finalBit | opcodeClose, 2}, statusGoingAway)
}

// NewUpstreamCloseFrame is like NewClientCloseFrame, but returns a frame to send to the upstream. The
// frame is masked, as RFC 6455 §5.3 requires of a client.
func NewUpstreamCloseFrame() []byte {
	frame := []byte{finalBit | opcodeClose, maskBit | 2, 0, 0, 0, 0}
	key := frame[2:]
	_, _ = rand.Read(key) // never fails
	return binary.BigEndian.AppendUint16(frame, statusGoingAway^binary.BigEndian.Uint16(key))
}
