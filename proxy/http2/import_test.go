package http2

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	xhttp2 "golang.org/x/net/http2"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// scriptedEndpoint is a testEndpoint whose peer is a framer that the test controls.
type scriptedEndpoint struct {
	*testEndpoint
	peer *xhttp2.Framer
}

// runScripted calls test in virtual time, with an endpoint that has exchanged and acknowledged SETTINGS.
func runScripted(t *testing.T, isServer bool, test func(t *testing.T, e scriptedEndpoint)) {
	synctest.Test(t, func(t *testing.T) {
		e := scriptedEndpoint{testEndpoint: newTestEndpoint(t, isServer, newStateCodec())}
		if e.peer = xhttp2.NewFramer(e.wire.in, e.wire.out); isServer {
			e.wire.in.WriteString(xhttp2.ClientPreface)
		}
		e.receive(errors.Join(e.peer.WriteSettings(), e.peer.WriteSettingsAck()))
		e.wire.out.Reset()
		test(t, e)
	})
}

// receive handles the frames that the peer has just written.
func (e scriptedEndpoint) receive(writeErr error) {
	expect.NoError(e.t, writeErr)
	e.stepConn()
}

// readFrames calls Step, and describes the SETTINGS, RST_STREAM and GOAWAY frames in the output.
func (e scriptedEndpoint) readFrames() string {
	e.stepConn()
	var descriptions []string
	for frame, err := e.peer.ReadFrame(); err == nil; frame, err = e.peer.ReadFrame() {
		switch frame := frame.(type) {
		case *xhttp2.SettingsFrame:
			for i := range frame.NumSettings() {
				descriptions = append(descriptions, frame.Setting(i).String())
			}
		case *xhttp2.RSTStreamFrame:
			descriptions = append(descriptions, fmt.Sprint("RST_STREAM ", frame.StreamID, " ", frame.ErrCode))
		case *xhttp2.GoAwayFrame:
			descriptions = append(descriptions, fmt.Sprint("GOAWAY ", frame.ErrCode))
		}
	}
	return strings.Join(descriptions, ", ")
}

func encodePaddingField(size int) []byte {
	return appendField(nil, &message.Field{Name: []byte("padding"), Value: bytes.Repeat([]byte("a"), size)})
}

// sendRequest opens a stream with a head that has a field of paddingSize bytes.
func (e scriptedEndpoint) sendRequest(id uint32, paddingSize int, endHeaders bool) {
	block := appendPseudoHeader(appendPseudoHeader(nil, staticMethod, "POST"), staticScheme, "http")
	block = appendPseudoHeader(appendPseudoHeader(block, staticAuthority, "app"), staticPath, "/")
	e.receive(e.peer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: id, BlockFragment: append(block, encodePaddingField(paddingSize)...), EndHeaders: endHeaders}))
}

func (e scriptedEndpoint) readLastRequest() error {
	return ServerStream{e.calls[len(e.calls)-1].stream}.ReadRequest(new(message.Request))
}

func TestImportServer_AppliesHigherLimitsImmediately(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		e.limits.MaxStreams, e.limits.HeadSize = 9, 8000
		e.handOver()
		expect.Equal(t, "the frames", e.readFrames(), "[MAX_CONCURRENT_STREAMS = 9], [MAX_HEADER_LIST_SIZE = 8000]")
		for index := range uint32(10) {
			e.sendRequest(2*index+1, 7000, true)
		}
		expect.NoError(t, e.readLastRequest())
		expect.Equal(t, "the frames", e.readFrames(), "RST_STREAM 19 REFUSED_STREAM")
	})
}

func TestImportServer_LowersStreamLimitAfterLastAck(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		for _, e.limits.MaxStreams = range []int{2, 1} {
			e.handOver()
			expect.Contains(t, e.readFrames(), fmt.Sprintf("[MAX_CONCURRENT_STREAMS = %d]", e.limits.MaxStreams))
		}
		e.receive(e.peer.WriteSettingsAck())
		time.Sleep(time.Second)
		for _, id := range []uint32{1, 3, 5} {
			e.sendRequest(id, 0, true)
		}
		e.receive(e.peer.WriteSettingsAck())
		time.Sleep(settingsAckGracePeriod - time.Millisecond)
		e.handOver()
		e.sendRequest(7, 0, true)
		expect.Equal(t, "the frames before the limit applies", e.readFrames(), "")
		time.Sleep(time.Millisecond)
		e.sendRequest(9, 0, true)
		expect.Equal(t, "the frames after the limit applies", e.readFrames(), "RST_STREAM 9 REFUSED_STREAM")
	})
}

func TestImportServer_LowersHeadLimitOnlyForLaterStreams(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		e.sendRequest(1, 3000, false)
		e.limits.HeadSize = 500
		e.handOver()
		e.receive(e.peer.WriteContinuation(1, true, nil))
		expect.NoError(t, e.readLastRequest())
		e.sendRequest(3, 3000, true)
		expect.NoError(t, e.readLastRequest())

		e.receive(e.peer.WriteSettingsAck())
		time.Sleep(time.Second)
		e.handOver()
		e.sendRequest(5, 1000, true)
		expect.ErrorContains(t, e.readLastRequest(), "limits.head, 500 bytes")
		e.receive(e.peer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 1, BlockFragment: encodePaddingField(3000), EndHeaders: true, EndStream: true}))
		expect.Len(t, "the trailers of the first stream", e.calls[0].stream.Trailers(), 1)
	})
}

func TestImportServer_DoesNotRestoreExpiredLimits(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		e.limits.HeadSize = 1000
		e.handOver()
		e.receive(e.peer.WriteSettingsAck())
		time.Sleep(settingsAckGracePeriod)
		e.limits.HeadSize = 500
		e.handOver()
		e.sendRequest(1, 2000, true)
		expect.ErrorContains(t, e.readLastRequest(), "limits.head, 1000 bytes")
	})
}

func TestImportServer_KeepsDeadlineOfHeaderBlock(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		e.sendRequest(1, 0, false)
		time.Sleep(e.limits.HeadTimeout - time.Millisecond)
		e.handOver()
		expect.Equal(t, "the frames before limits.head_timeout", e.readFrames(), "")
		time.Sleep(time.Millisecond)
		expect.Equal(t, "the frames at limits.head_timeout", e.readFrames(), "GOAWAY ENHANCE_YOUR_CALM")
	})
}

func TestImportServer_RejectsOtherFrameWithinHeaderBlock(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		e.sendRequest(1, 0, false)
		e.handOver()
		e.receive(e.peer.WritePing(false, [8]byte{}))
		expect.Equal(t, "the frames", e.readFrames(), "GOAWAY PROTOCOL_ERROR")
	})
}

func TestImportServer_KeepsFloodBudget(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		for range e.conn.frameBudget.tokenCount {
			e.receive(e.peer.WritePing(false, [8]byte{}))
		}
		e.handOver()
		expect.Equal(t, "the frames within the budget", e.readFrames(), "")
		e.receive(e.peer.WritePing(false, [8]byte{}))
		expect.Equal(t, "the frames beyond the budget", e.readFrames(), "GOAWAY ENHANCE_YOUR_CALM")
	})
}

func TestImportClient_KeepsHeadLimit(t *testing.T) {
	runScripted(t, false, func(t *testing.T, e scriptedEndpoint) {
		e.openCall("call", newRequest(0), 0, false)
		e.runUntilBlocked()
		e.limits.HeadSize = 500
		e.handOver()
		block := slices.Concat([]byte{indexedField | staticStatus}, encodePaddingField(3000))
		e.receive(e.peer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 1, BlockFragment: block, EndHeaders: true}))
		expect.NoError(t, e.calls[0].receiveResponse())
		expect.Equal(t, "the frames", e.readFrames(), "")
	})
}

func TestImportClient_OnlyUnflushedRequestsAreUnsent(t *testing.T) {
	runScripted(t, false, func(t *testing.T, e scriptedEndpoint) {
		e.openCall("flushed", newRequest(0), 0, false)
		e.runUntilBlocked()
		e.openCall("queued on the connection", newRequest(0), 0, false)
		e.stepCalls()
		e.openCall("queued on the stream", newRequest(0), 0, false)
		e.handOver()
		e.conn.fail(errConnClosed)
		e.handOver()
		for i, expected := range []bool{false, true, true} {
			err := e.calls[i].receiveResponse()
			expect.True(t, "the stream has failed", isFailure(err))
			isUnsent := errors.Is(err, ErrUnprocessed) || e.calls[i].stream.SentBytes() == 0
			expect.Equal(t, e.calls[i].name+": the request is known to be unsent", isUnsent, expected)
		}
	})
}

func TestImportClient_FailedConnectionNeedsNoTransport(t *testing.T) {
	runScripted(t, false, func(t *testing.T, e scriptedEndpoint) {
		e.openCall("call", newRequest(0), 0, false)
		e.runUntilBlocked()
		e.receive(e.peer.WriteHeaders(xhttp2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{indexedField | staticStatus}, EndHeaders: true}))
		e.receive(e.peer.WriteData(1, true, []byte("body")))
		e.conn.Close()
		imported, err := ImportClient(Export(e.conn), nil, Limits{}, noopWaker{})
		expect.NoError(t, err)
		e.conn = imported.Conn
		e.calls[0].stream, err = imported.BindStream(1, e.calls[0])
		expect.NoError(t, err)
		e.calls[0].Wake()
		e.runUntilBlocked()
		expect.Contains(t, strings.Join(e.events, "\n"), "call: status 200", "call: body of 4 bytes", `call: closed with "<nil>"`)
	})
}

func TestImported_EachStreamNeedsOneOwner(t *testing.T) {
	imported, err := importWithSameLimits(newFullState(true))
	expect.NoError(t, err)
	owner := new(testCall)
	_, err = imported.BindStream(1, owner)
	expect.NoError(t, err)
	expect.EqualSlices(t, "the owners", ListOwners(imported.Conn), []Waker{owner, noopWaker{}})
	expect.ErrorContains(t, imported.CheckStreamOwners(), "stream index 2 has no owner")
	for _, index := range []StreamIndex{0, 1, 3} {
		_, err = imported.BindStream(index, owner)
		expect.ErrorContains(t, err, "already has an owner, or is not between 1 and 2")
	}
}

func TestRefuse_ResetsImportedStream(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		e.sendRequest(1, 0, true)
		e.handOver()
		ServerStream{e.calls[0].stream}.Refuse()
		e.calls[0].close(nil)
		expect.Equal(t, "the frames", e.readFrames(), "RST_STREAM 1 REFUSED_STREAM")
	})
}

func TestDiscard_WritesNothingAndWakesNoOwner(t *testing.T) {
	runScripted(t, true, func(t *testing.T, e scriptedEndpoint) {
		e.sendRequest(1, 0, true)
		e.stepCalls() // queues a head
		call := e.calls[0]
		call.isWoken = false
		Discard(e.conn)
		expect.ErrorIs(t, call.stream.Write(bodyPattern), errDiscarded)
		call.stream.Close()
		e.conn.Shutdown()
		e.conn.Close()
		e.stepConn()
		expect.Equal(t, "the output size", e.wire.out.Len(), 0)
		expect.False(t, "the stream's owner is woken", call.isWoken)
	})
}

func TestPauseAdmission_RefusesStreamsUntilResumed(t *testing.T) {
	f := newClientFixture(t)
	exclusive := f.sendRequest(newRequest(message.UnknownLength))
	PauseAdmission(f.Conn)
	exclusive.Close() // without the pause, this would let the connection accept streams again
	f.expectNoAdmission(newRequest(0))
	ResumeAdmission(f.Conn)
	f.sendRequest(newRequest(0))
	expect.Equal(t, "the GOAWAY count", f.countFrames(xhttp2.FrameGoAway), 0)
}
