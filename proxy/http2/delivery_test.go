package http2

import (
	"bytes"
	"testing"
	"time"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func TestShutdown_WaitsForPingAckOnlyWhileResponsesAreQueued(t *testing.T) {
	const step = deliveryPollInterval
	for name, c := range map[string]struct {
		queuedFrom, queuedUntil time.Duration // the period in which the kernel has unacknowledged bytes
		closeTime               time.Duration
		isUnreachable           bool
	}{
		"idle client":        {0, 0, pingAckTimeout, false},
		"slow reader":        {0, 10 * time.Second, 10*time.Second + pingAckTimeout, false},
		"stalled reader":     {0, time.Hour, time.Minute, false},
		"unreachable client": {step, time.Hour, pingAckTimeout, true},
	} {
		t.Run(name, func(t *testing.T) {
			endpoint := memoryTransport{bytes.NewBufferString(xhttp2.ClientPreface + emptySettings), new(bytes.Buffer), 1 << 30}
			queue, limits := new(fixedSendQueue), testLimits
			limits.SendQueue, limits.StallTimeout = queue, time.Minute
			conn := NewServer(endpoint, transport.NewReader(endpoint), limits, noopWaker{}, func(*Stream) Waker { return noopWaker{} })
			_, err := conn.Step(time.Now())
			expect.NoError(t, err)
			conn.lastStreamID = 1 // as if it had served a request
			conn.Shutdown()
			start, elapsed := conn.now, -step
			for ; err == nil; _, err = conn.Step(start.Add(elapsed)) {
				elapsed += step
				if queue.byteCount = 0; c.queuedFrom <= elapsed && elapsed < c.queuedUntil {
					queue.byteCount = 100
				}
			}
			expect.Equal(t, "the time until the close", elapsed, c.closeTime)
			expect.Equal(t, "IsClientUnreachable", conn.IsClientUnreachable(), c.isUnreachable)
		})
	}
}
