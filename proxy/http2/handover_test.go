package http2

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// The tests in this file check that a handover of a Conn has no observable effect. Each test runs one
// sequence of steps twice in virtual time, with and without handovers. Both runs must write the same
// bytes, and their applications must observe the same events.

// replayInput runs a new endpoint on input, and returns the endpoint. The handovers happen after the
// endpoint has received inputOffset bytes, while its transport accepts at most outputOffset bytes. The
// endpoint then receives the rest of input, and its output is no longer limited.
func replayInput(t *testing.T, isServer bool, codec *stateCodec, input []byte, inputOffset, outputOffset int) *testEndpoint {
	e := newTestEndpoint(t, isServer, codec)
	e.wire.capacity = outputOffset
	if !isServer {
		for index := range recordedStreamCount {
			e.openCall(fmt.Sprint("stream ", 2*index+1), newGRPCRequest(), 60, false)
		}
		e.stepCalls() // assigns the stream IDs
	}
	e.wire.in.Write(input[:inputOffset])
	// The first handover has input that no call has read. The second has output that is not flushed.
	// The third has blocked calls.
	e.stepConn()
	e.handOver()
	e.stepCalls()
	e.handOver()
	e.runUntilBlocked()
	e.handOver()
	e.wire.capacity = unlimitedOutput
	e.wire.in.Write(input[inputOffset:])
	e.runUntilBlocked()
	e.recordEvent("output %x", e.wire.out.Bytes())
	return e
}

const unlimitedOutput = 1 << 30

func runForEachRole(t *testing.T, test func(t *testing.T, isServer bool)) {
	for name, isServer := range map[string]bool{"server": true, "client": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { test(t, isServer) })
		})
	}
}

// checkHandoverAt compares the runs of a recording with and without a handover at the given offsets.
func checkHandoverAt(t *testing.T, isServer bool, codec *stateCodec, r *recording, inputOffset, outputOffset int, label string) {
	actual := replayInput(t, isServer, codec, r.input.Bytes(), inputOffset, outputOffset)
	expected := replayInput(t, isServer, nil, r.input.Bytes(), inputOffset, outputOffset)
	expectSameEvents(t, label, actual.events, expected.events)
	expect.Contains(t, strings.Join(actual.events, "\n"), r.expectedEvents...)
	checkOutput(t, actual.wire.out.Bytes())
}

const recordingCount = 3

func TestHandover_AtEveryInputOffset(t *testing.T) {
	runForEachRole(t, func(t *testing.T, isServer bool) {
		codec := newStateCodec()
		for seed := range uint64(recordingCount) {
			r := newRecording(seed, isServer)
			for offset := range r.input.Len() + 1 {
				checkHandoverAt(t, isServer, codec, r, offset, unlimitedOutput, fmt.Sprintf("seed %d, input offset %d", seed, offset))
			}
		}
	})
}

func TestHandover_AtEveryOutputOffset(t *testing.T) {
	runForEachRole(t, func(t *testing.T, isServer bool) {
		codec := newStateCodec()
		for seed := range uint64(recordingCount) {
			r := newRecording(seed, isServer)
			outputSize := replayInput(t, isServer, nil, r.input.Bytes(), r.input.Len(), unlimitedOutput).wire.out.Len()
			for offset := range outputSize + 1 {
				checkHandoverAt(t, isServer, codec, r, r.input.Len(), offset, fmt.Sprintf("seed %d, output offset %d", seed, offset))
			}
		}
	})
}

// FuzzHandover extends the comparison to invalid input.
func FuzzHandover(f *testing.F) {
	for _, isServer := range []bool{false, true} {
		f.Add(isServer, newRecording(0, isServer).input.Bytes(), uint16(150), uint16(100))
	}
	request := buildSeedFrames(":method", "POST", ":scheme", "http", ":authority", "a", ":path", "/", "content-length", "4")
	f.Add(true, slices.Concat([]byte(xhttp2.ClientPreface+emptySettings), request), uint16(200), uint16(0))
	f.Add(false, slices.Concat([]byte(emptySettings), buildSeedFrames(":status", "200", "connection", "close")), uint16(200), uint16(0))
	codec := newStateCodec()
	f.Fuzz(func(t *testing.T, isServer bool, input []byte, inputOffset, outputOffset uint16) {
		synctest.Test(t, func(t *testing.T) {
			offset := min(int(inputOffset), len(input))
			actual := replayInput(t, isServer, codec, input, offset, int(outputOffset))
			expectSameEvents(t, "the input", actual.events, replayInput(t, isServer, nil, input, offset, int(outputOffset)).events)
		})
	})
}

// connPair is a client and a server that are connected to each other and run random steps. It reaches
// states that no recording reaches: window growth, throttled uploads, shutdowns, expired timeouts and
// failed writes.
type connPair struct {
	random    *rand.Rand
	endpoints [2]*testEndpoint // the client and the server
}

func runConnPair(t *testing.T, seed uint64, codec *stateCodec) []string {
	p := connPair{rand.New(rand.NewPCG(seed, 0)), [2]*testEndpoint{newTestEndpoint(t, false, codec), newTestEndpoint(t, true, codec)}}
	for _, e := range p.endpoints {
		e.wire.capacity = 1 + p.random.IntN(100_000)
	}
	for stepIndex := range 1000 {
		side := p.random.IntN(2)
		p.runRandomStep(stepIndex, p.endpoints[side], p.endpoints[1-side])
	}
	return slices.Concat(p.endpoints[0].events, p.endpoints[1].events)
}

func (p *connPair) runRandomStep(stepIndex int, e, peer *testEndpoint) {
	switch choice := p.random.IntN(1000); {
	case choice < 250:
		e.stepConn()
	case choice < 550:
		e.stepCalls()
	case choice < 780:
		delivered := e.wire.out.Next(1 + p.random.IntN(100_000))
		e.recordEvent("step %d: sent %s", stepIndex, describeBody(len(delivered), crc32.ChecksumIEEE(delivered)))
		peer.wire.in.Write(delivered)
	case choice < 910:
		e.handOver()
	case choice < 960:
		p.openRandomCall(fmt.Sprint("call ", stepIndex))
	case choice < 985:
		time.Sleep(time.Duration(p.random.Int64N(int64(20*time.Second) >> p.random.IntN(8))))
	case choice < 997 && len(e.calls) > 0:
		e.calls[p.random.IntN(len(e.calls))].close(nil)
	case choice == 997:
		*e.wire.isBroken = true
	case choice > 997:
		e.conn.Shutdown()
	}
}

func (p *connPair) openRandomCall(name string) {
	bodySize, req := p.random.IntN(300_000>>p.random.IntN(12)), newGRPCRequest()
	switch p.random.IntN(8) {
	case 0:
		req = newRequest(message.UnknownLength) // needs an exclusive connection
	case 1:
		req = newRequest(int64(bodySize), "Large", strings.Repeat("a", testLimits.HeadSize))
	case 2, 3, 4:
		req = newRequest(int64(bodySize))
	}
	p.endpoints[0].openCall(name, req, bodySize, p.random.IntN(4) == 0)
	p.endpoints[1].responseBodySize = p.random.IntN(300_000 >> p.random.IntN(12))
}

func TestHandover_DuringRandomSchedule(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		codec, allEvents := newStateCodec(), []string{}
		for seed := range uint64(60) {
			events := runConnPair(t, seed, codec)
			expectSameEvents(t, fmt.Sprint("seed ", seed), events, runConnPair(t, seed, nil))
			allEvents = append(allEvents, events...)
		}
		for _, outcome := range []string{"trailers [Checksum", "admitted false", "unprocessed true", "reset true", "rejected true", errStallTimeout.Error(), "closed network connection"} {
			expect.True(t, "some event contains "+outcome, slices.ContainsFunc(allEvents, func(event string) bool { return strings.Contains(event, outcome) }))
		}
	})
}
