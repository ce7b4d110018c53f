package relay

import (
	"errors"
	"io"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/streamframe"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

var (
	errUpload   = errors.New("upload error")
	errDownload = errors.New("download error")
)

// fakeSource returns its chunks and then err.
type fakeSource struct {
	chunks   []string
	err      error
	trailers message.Fields
}

func (s *fakeSource) Next() ([]byte, error) {
	if len(s.chunks) == 0 {
		return nil, s.err
	}
	chunk := s.chunks[0]
	s.chunks = s.chunks[1:]
	return []byte(chunk), nil
}

func (s *fakeSource) Trailers() message.Fields { return s.trailers }

// fakeSink records its input. Flush returns flushErr.
type fakeSink struct {
	flushErr   error
	body       string
	trailers   message.Fields
	isEnded    bool
	flushCount int
}

func (s *fakeSink) Write(p []byte) error        { s.body += string(p); return nil }
func (s *fakeSink) End(trailers message.Fields) { s.isEnded, s.trailers = true, trailers }
func (s *fakeSink) Flush() error                { s.flushCount++; return s.flushErr }
func (s *fakeSink) SentBytes() int64            { return 0 }

// directionErrors holds the errors that follow the first chunk in one direction.
type directionErrors struct{ readErr, flushErr error }

var (
	ended        = directionErrors{readErr: io.EOF}
	readBlocked  = directionErrors{readErr: transport.ErrWouldBlock}
	writeBlocked = directionErrors{readErr: io.EOF, flushErr: transport.ErrWouldBlock}
)

// runRelay returns a relay after its first Copy.
func runRelay(upload, download directionErrors, hasKnownLength bool) *Relay {
	r, waiter := new(Relay), new(socket.Waiter)
	r.Upload.Start(&fakeSource{chunks: []string{"a"}, err: upload.readErr}, &fakeSink{flushErr: upload.flushErr}, message.UnknownLength, waiter)
	r.StartDownload(&fakeSource{chunks: []string{"b"}, err: download.readErr}, &fakeSink{flushErr: download.flushErr}, message.UnknownLength, hasKnownLength, waiter)
	r.Copy()
	return r
}

func TestOutcome_ByDirectionAndPolicy(t *testing.T) {
	uploadReadFails, uploadWriteFails := directionErrors{readErr: errUpload}, directionErrors{transport.ErrWouldBlock, errUpload}
	for name, c := range map[string]struct {
		upload, download directionErrors
		policy           UploadPolicy
		expected         Outcome
		expectedErr      error
	}{
		"both open":                          {readBlocked, readBlocked, UploadRequired, Running, nil},
		"both ended":                         {ended, ended, UploadRequired, Completed, nil},
		"upload ended":                       {ended, readBlocked, UploadRequired, Running, nil},
		"response is not flushed":            {ended, writeBlocked, UploadRequired, Completed, nil},
		"early response":                     {readBlocked, ended, UploadRequired, Running, nil},
		"early response, upload not flushed": {writeBlocked, ended, UploadRequired, Running, nil},
		"early response, optional upload":    {readBlocked, ended, UploadOptional, Completed, nil},
		"early response ends the upload":     {readBlocked, ended, UploadUntilResponseEnds, Completed, nil},
		"download read error":                {uploadReadFails, directionErrors{readErr: errDownload}, UploadRequired, DownloadReadFailed, errDownload},
		"download write error":               {ended, directionErrors{io.EOF, errDownload}, UploadRequired, DownloadWriteFailed, errDownload},
		"upload read error":                  {uploadReadFails, readBlocked, UploadRequired, UploadReadFailed, errUpload},
		"upload read error during response":  {uploadReadFails, readBlocked, UploadUntilResponseEnds, UploadReadFailed, errUpload},
		"upload read error, optional upload": {uploadReadFails, readBlocked, UploadOptional, Running, nil},
		"upload read error after response":   {uploadReadFails, ended, UploadRequired, Completed, nil},
		"upload write error":                 {uploadWriteFails, readBlocked, UploadRequired, Running, nil},
		"upload write error after response":  {uploadWriteFails, ended, UploadRequired, Completed, nil},
	} {
		t.Run(name, func(t *testing.T) {
			actual, err := runRelay(c.upload, c.download, false).Outcome(c.policy)
			expect.Equal(t, "outcome", actual, c.expected)
			expect.Equal(t, "error", err, c.expectedErr)
		})
	}
}

func TestWaitReason_ByDirection(t *testing.T) {
	for name, c := range map[string]struct {
		upload, download directionErrors
		hasKnownLength   bool
		expected         WaitReason
	}{
		"unknown length":          {ended, readBlocked, false, WaitIdle},
		"known length":            {ended, readBlocked, true, WaitDownloadRead},
		"response ended":          {readBlocked, ended, true, WaitUploadRead},
		"upload write blocked":    {writeBlocked, readBlocked, true, WaitUploadWrite},
		"both writes are blocked": {writeBlocked, writeBlocked, true, WaitDownloadWrite},
	} {
		t.Run(name, func(t *testing.T) {
			actual, _ := runRelay(c.upload, c.download, c.hasKnownLength).WaitReason()
			expect.Equal(t, "wait reason", actual, c.expected)
		})
	}
}

func TestStopAtBoundary_EndsWebSocketAfterCurrentFrame(t *testing.T) {
	const frameStart, frameEnd, nextFrame = "\x81\x02h", "i", "\x81\x01x"
	fromClient, toClient := &fakeSource{err: transport.ErrWouldBlock}, new(fakeSink)
	fromUpstream, toUpstream := &fakeSource{chunks: []string{frameStart}, err: transport.ErrWouldBlock}, new(fakeSink)
	r, waiter := new(Relay), new(socket.Waiter)
	r.Upload.Start(&fakeSource{err: io.EOF}, toUpstream, 0, waiter)
	r.StartDownload(fromUpstream, toClient, message.UnknownLength, false, waiter)
	r.StartTunnel(fromClient)
	r.TrackStream(&message.Request{}, &message.Response{Status: 101, Upgrade: []byte("websocket")})
	r.Copy()

	expect.True(t, "CanReconnect", r.CanReconnect())
	r.StopAtBoundary()
	r.Copy()
	outcome, _ := r.Outcome(UploadRequired)
	expect.Equal(t, "outcome inside a frame", outcome, Running)

	fromUpstream.chunks = []string{frameEnd + nextFrame}
	r.Copy()
	outcome, _ = r.Outcome(UploadRequired)
	expect.Equal(t, "outcome after the frame", outcome, StoppedAtBoundary)

	_, isDone := r.TryEndStream(nil, false)
	expect.True(t, "isDone", isDone)
	expect.Equal(t, "bytes to the client", toClient.body, frameStart+frameEnd+string(streamframe.NewClientCloseFrame()))
	expect.HasPrefix(t, toUpstream.body, "\x88") // a Close frame
	expect.True(t, "IsReconnected", r.IsReconnected())
}

func TestCopy_DoesNotFlushOrEndAfterReadError(t *testing.T) {
	var c Copier
	sink := new(fakeSink)
	c.Start(&fakeSource{chunks: []string{"a"}, err: errDownload}, sink, message.UnknownLength, new(socket.Waiter))
	c.Copy()
	expect.Equal(t, "flush count", sink.flushCount, 0)
	expect.False(t, "isEnded", sink.isEnded)
}

func TestCopy_DropsSelectedTrailers(t *testing.T) {
	c := Copier{DropTrailer: func(f message.Field) bool { return string(f.Name) == "Debug" }}
	sink := new(fakeSink)
	c.Start(&fakeSource{err: io.EOF, trailers: message.Fields{{Name: []byte("Debug")}, {Name: []byte("Sum")}}}, sink, 0, new(socket.Waiter))
	c.Copy()
	expect.DeepEqual(t, "trailers", sink.trailers, message.Fields{{Name: []byte("Sum")}})
}
