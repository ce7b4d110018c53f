package buffering

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
)

// handOverReceiver exports r and its body, and imports both again.
func handOverReceiver(t *testing.T, r *Receiver, client *simulatedClient, quota *replay.Quota) {
	fds := new(fdtable.Table)
	state, bodyState := expect.GobRoundTrip(t, r.Export()), r.Body.Export(fds)
	expect.False(t, "the client is prefetching after the export", client.isPrefetching)
	expect.NoError(t, state.Validate())
	client.isWindowFixed = false

	expect.NoError(t, r.Body.Import(&bodyState, client, nil, quota, tasktest.DirectWaiter{}, fds))
	*r = Receiver{Request: r.Request, Body: r.Body, Pool: r.Pool}
	r.Import(&state, client)
}

func TestImport_ContinuesAfterEveryStep(t *testing.T) {
	const stepDuration = 20 * time.Millisecond
	for name, c := range map[string]struct {
		length           int64
		arrive           arrivalFunc
		isSampleDeferred bool
	}{
		"fast body":       {8 * mib, sendBursts(400*kib, stepDuration), false},
		"slow body":       {300 * kib, sendBursts(64*kib, 400*time.Millisecond), false},
		"slow start":      {10 * mib, sendWithSlowStart, false},
		"deferred sample": {2 * mib, sendBursts(400*kib, stepDuration), true},
	} {
		// logSteps returns the result, the deadline and the client's state after each Receive.
		logSteps := func(handsOver bool) string {
			var log strings.Builder
			quota, start := newQuota(t), time.Unix(1_800_000_000, 0)
			if c.isSampleDeferred {
				reserveAllSamples(t, quota, start)
			}
			receiver, client := startReceiver(t, quota, c.length, start)
			for elapsed := time.Duration(0); ; elapsed += stepDuration {
				client.arrivedBytes = min(c.arrive(elapsed), c.length)
				if err := receiveArrived(receiver, start.Add(elapsed)); err != transport.ErrWouldBlock {
					return fmt.Sprintln(log.String(), err, client.readBytes)
				}
				if handsOver {
					handOverReceiver(t, receiver, client, quota)
				}
				deadline, isStall := receiver.GetDeadline(time.Minute)
				fmt.Fprintln(&log, deadline.Sub(start), isStall, receiver.ReceivedBytes(), client.readBytes, client.isWindowFixed)
			}
		}
		expect.EqualBytes(t, name, logSteps(true), logSteps(false))
	}
}

func TestState_ValidateNamesInvalidField(t *testing.T) {
	expect.ErrorContains(t, (&State{Phase: phaseSlow + 1}).Validate(), "Phase=3")
	expect.ErrorContains(t, (&State{SampleOffset: 1}).Validate(), "SampleOffset=1")
}
