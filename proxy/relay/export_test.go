package relay

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/proxy/grpcframe"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/streamframe"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// fakeClient and fakeUpstream implement only the body methods of their interfaces.
type (
	fakeClient struct {
		message.Source
		message.Sink
		unimplementedClient
	}
	fakeUpstream struct {
		message.Source
		message.Sink
		unimplementedUpstream
	}
	unimplementedClient   struct{ message.Client }
	unimplementedUpstream struct{ message.Upstream }
)

// relayFixture is a relay with both of its peers.
type relayFixture struct {
	*Relay
	t                        *testing.T
	fromClient, fromUpstream *fakeSource
	toClient, toUpstream     *fakeSink
	endpoints                Endpoints
	waiter                   *socket.Waiter
}

// startUpload returns a relay that has no response yet.
func startUpload(t *testing.T) *relayFixture {
	f := &relayFixture{
		Relay: new(Relay), t: t, waiter: new(socket.Waiter), toClient: new(fakeSink), toUpstream: new(fakeSink),
		fromClient: &fakeSource{err: transport.ErrWouldBlock}, fromUpstream: &fakeSource{err: transport.ErrWouldBlock},
	}
	f.endpoints = Endpoints{
		Client: fakeClient{Source: f.fromClient, Sink: f.toClient}, Upstream: fakeUpstream{Source: f.fromUpstream, Sink: f.toUpstream},
		GRPCBudget: new(grpcframe.Budget),
	}
	f.Upload.Start(f.fromClient, f.toUpstream, message.UnknownLength, f.waiter)
	return f
}

// emptyTask is a socket.Task that does nothing. Its channel is closed when it has finished.
type emptyTask chan struct{}

func (emptyTask) Run() time.Time { return time.Time{} }
func (t emptyTask) OnFinish()    { close(t) }

// setWaiterTime runs one task, so that f.waiter.Now returns the current time instead of zero.
func (f *relayFixture) setWaiterTime() {
	task := make(emptyTask)
	f.waiter.Start(task)
	<-task
}

func (f *relayFixture) startDownload() {
	f.StartDownload(f.fromUpstream, f.toClient, message.UnknownLength, false, f.waiter)
}

func (f *relayFixture) handOver() {
	state := expect.GobRoundTrip(f.t, f.Export())
	expect.NoError(f.t, state.Validate())
	f.Close()
	f.Relay = new(Relay)
	f.Restore(&state, f.endpoints, f.waiter)
}

// copyChunks makes chunks available from src, and hands the relay over before and after it copies them.
func (f *relayFixture) copyChunks(src *fakeSource, chunks ...string) {
	src.chunks = chunks
	f.handOver()
	f.Copy()
	f.handOver()
}

func (f *relayFixture) expectOutcome(expected Outcome) {
	f.t.Helper()
	actual, _ := f.Outcome(UploadRequired)
	expect.Equal(f.t, "outcome", actual, expected)
}

func TestRestore_KeepsOutcomeAndWaitReason(t *testing.T) {
	directions := []directionErrors{ended, readBlocked, writeBlocked, {readErr: errUpload}, {transport.ErrWouldBlock, errDownload}}
	type summary struct {
		outcome                   Outcome
		errorText                 string
		reason                    WaitReason
		isUploadDone, isThrottled bool
		uploadBytes               int64
	}
	summarizeRelay := func(r *Relay, policy UploadPolicy) summary {
		outcome, err := r.Outcome(policy)
		reason, _ := r.WaitReason()
		return summary{outcome, formatError(err), reason, r.Upload.IsDone(), r.Download.IsThrottled(), r.Upload.ReadBytes()}
	}
	for _, upload := range directions {
		for _, download := range directions {
			for _, policy := range []UploadPolicy{UploadRequired, UploadUntilResponseEnds, UploadOptional} {
				f := startUpload(t)
				f.Relay = runRelay(upload, download, true)
				expected := summarizeRelay(f.Relay, policy)
				f.handOver()
				expect.Equal(t, "summary", summarizeRelay(f.Relay, policy), expected)
			}
		}
	}
}

func TestRestore_ContinuesUploadBeforeResponse(t *testing.T) {
	f := startUpload(t)
	f.endpoints.RequestBody = &fakeSource{chunks: []string{"second"}, err: io.EOF}
	f.fromClient.chunks = []string{"first "}
	f.Upload.Copy()
	f.handOver()
	expect.True(t, "the download has no sink", f.Download.Sink() == nil)

	f.Upload.Copy()
	expect.Equal(t, "request body", f.toUpstream.body, "first second")
	expect.True(t, "the upload is done", f.Upload.IsDone())
}

func TestRestore_KeepsProgressAndLivenessTimes(t *testing.T) {
	f, start := startUpload(t), time.Unix(1_800_000_000, 0)
	f.startDownload()
	f.Upload.lastProgress, f.Download.lastProgress = start, start.Add(time.Second)
	checkAt, _ := f.CheckLiveness(start, time.Minute, nil, nil)
	f.handOver()

	expect.True(t, "the upload's progress time is unchanged", f.Upload.LastProgress().Equal(start))
	expect.True(t, "the download's progress time is unchanged", f.Download.LastProgress().Equal(start.Add(time.Second)))
	actual, _ := f.CheckLiveness(start.Add(time.Second), time.Minute, nil, nil)
	expect.True(t, "the time of the next liveness check is unchanged", actual.Equal(checkAt))
}

func TestRestore_WritesToCompressor(t *testing.T) {
	f, compressor := startUpload(t), new(fakeSink)
	f.endpoints.Compressor = compressor
	f.startDownload()
	f.CompressDownload(compressor)
	f.copyChunks(f.fromUpstream, "text")
	expect.Equal(t, "input of the compressor", compressor.body, "text")
	expect.Equal(t, "uncompressed output", f.toClient.body, "")
}

func TestRestore_EndsGRPCStreamAfterPartialMessage(t *testing.T) {
	const grpcMessage = "\x00\x00\x00\x00\x04text"
	f, status := startUpload(t), message.Fields{{Name: []byte("grpc-status")}}
	f.startDownload()
	f.DeclareStream(&message.Request{}, &message.Response{Status: 200}, true)
	f.AlignGRPCMessages(f.endpoints.GRPCBudget)
	for _, character := range strings.Split(grpcMessage, "") {
		expect.Equal(t, "bytes to the client inside a message", f.toClient.body, "")
		f.copyChunks(f.fromUpstream, character)
	}
	f.StopAtBoundary()
	f.copyChunks(f.fromUpstream, grpcMessage)
	f.expectOutcome(StoppedAtBoundary)

	_, isDone := f.TryEndStream(status, true)
	expect.True(t, "isDone", isDone)
	expect.Equal(t, "bytes to the client", f.toClient.body, grpcMessage)
	expect.DeepEqual(t, "trailers", f.toClient.trailers, status)
}

func TestRestore_ContinuesWebSocketClosingHandshake(t *testing.T) {
	const frameStart, frameEnd, lastClientFrame = "\x81\x02h", "i", "\x81\x81\x00\x00\x00\x00x"
	clientReply, closeFrame := string(streamframe.NewUpstreamCloseFrame()), string(streamframe.NewClientCloseFrame())
	f := startUpload(t)
	f.setWaiterTime()
	f.startDownload()
	f.StartTunnel(f.fromClient)
	f.TrackStream(&message.Request{}, &message.Response{Status: 101, Upgrade: []byte("websocket")})
	f.copyChunks(f.fromUpstream, frameStart)
	f.StopAtBoundary()
	f.copyChunks(f.fromUpstream)
	f.expectOutcome(Running)
	f.copyChunks(f.fromUpstream, frameEnd)

	for _, chunk := range []string{"", lastClientFrame, clientReply[:3], clientReply[3:], ""} {
		f.copyChunks(f.fromClient, chunk)
		f.expectOutcome(StoppedAtBoundary)
		deadline, isDone := f.TryEndStream(nil, true)
		expect.False(t, "isDone before the upstream has closed", isDone)
		expect.Equal(t, "time until the deadline", deadline.Sub(f.waiter.Now()), closeFrameTimeout)
	}
	f.fromUpstream.err = io.EOF
	f.copyChunks(f.fromUpstream)
	expect.True(t, "IsReconnected", f.IsReconnected())
	_, isDone := f.TryEndStream(nil, true)
	expect.True(t, "isDone", isDone)
	expect.Equal(t, "bytes to the client", f.toClient.body, frameStart+frameEnd+closeFrame)
	expect.Equal(t, "bytes to the upstream", f.toUpstream.body, lastClientFrame+clientReply)
}

func TestState_ValidateNamesInvalidField(t *testing.T) {
	for expected, state := range map[string]State{
		"Upload.Bytes=-1":  {Upload: CopierState{Bytes: -1}},
		"IsUnstarted":      {Download: CopierState{IsUnstarted: true}, IsCompressing: true},
		"IsStopping":       {Download: CopierState{IsStopping: true}},
		"Have=2":           {Stream: &StreamState{ToClient: streamframe.WebSocketTracker{Have: 2}}},
		"Have=-1":          {Stream: &StreamState{Events: streamframe.SSETracker{Have: -1}}},
		"PrefixSize=5":     {Stream: &StreamState{Declared: &DeclaredStream{Messages: streamframe.LengthPrefixTracker{PrefixSize: 5}}}},
		"ReservedBytes=-1": {GRPC: &grpcframe.State{ReservedBytes: -1}},
	} {
		expect.ErrorContains(t, state.Validate(), expected)
	}
}
