package http2

import (
	"testing"
	"time"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestLiveness_SuspendsAdmissionUntilPingIsAnswered(t *testing.T) {
	f := newClientFixture(t)
	f.sendRequest(newRequest(0))
	expect.NoError(t, f.advanceClock(pingDelay-time.Millisecond))
	expect.Equal(t, "the PING count before pingDelay", f.countFrames(xhttp2.FramePing), 0)
	expect.NoError(t, f.advanceClock(time.Millisecond))
	expect.Equal(t, "the PING count at pingDelay", f.countFrames(xhttp2.FramePing), 1)
	f.expectNoAdmission(newRequest(0))

	f.receive(f.server.WritePing(true, livenessPing))
	expect.NoError(t, f.advanceClock(30*time.Minute))
	expect.Equal(t, "the PING count without another write", f.countFrames(xhttp2.FramePing), 0)
	f.sendRequest(newRequest(0))
}

func TestLiveness_ClosesUnresponsiveConnection(t *testing.T) {
	for name, c := range map[string]struct {
		sendQueue fixedSendQueue
		timeout   time.Duration
		expected  error
	}{
		"unreachable host":    {fixedSendQueue{100, time.Minute}, tcpAckTimeout, errTCPAckTimeout},
		"busy server":         {fixedSendQueue{}, 5 * time.Minute, errPingTimeout},
		"full receive buffer": {fixedSendQueue{byteCount: 100}, 5 * time.Minute, errPingTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			f := newClientFixture(t)
			f.sendRequest(newRequest(0))
			f.sendQueue = c.sendQueue
			expect.NoError(t, f.advanceClock(pingDelay))
			expect.NoError(t, f.advanceClock(c.timeout-time.Millisecond))
			expect.Equal(t, "the error", f.advanceClock(time.Millisecond), c.expected)
		})
	}
}

func TestLiveness_StaysWithinGRPCPingLimit(t *testing.T) {
	f := newClientFixture(t)
	stream, pingCount := f.sendRequest(newGRPCRequest()), 0
	for range 10 {
		expect.NoError(t, stream.Write([]byte("message")))
		f.receive(stream.Flush())
		expect.NoError(t, f.advanceClock(time.Minute))
		if f.countFrames(xhttp2.FramePing) > 0 {
			pingCount++
			f.receive(f.server.WritePing(true, livenessPing))
		}
	}
	expect.Equal(t, "the number of PINGs", pingCount, maxPings)
}
