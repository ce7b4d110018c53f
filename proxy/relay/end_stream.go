package relay

import (
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/streamframe"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// closeFrameTimeout is how long each WebSocket peer has to respond to a Close frame.
const closeFrameTimeout = 500 * time.Millisecond

// TryEndStream ends a stream whose outcome is StoppedAtBoundary. grpcStatus becomes the trailers of a
// gRPC call.
//
// If isDone is false, call TryEndStream again when the task is woken, or at deadline. If mayWait is
// false, the stream ends in this call and isDone is true.
func (r *Relay) TryEndStream(grpcStatus message.Fields, mayWait bool) (deadline time.Time, isDone bool) {
	r.isReconnected = true
	if r.isTunnel && !r.tryCloseWebSocket(mayWait) {
		return r.stream.CloseDeadline.ToTime(), false
	}
	switch declared := r.stream.Declared; {
	case declared == nil || declared.Ending == endingNormal:
		r.Download.dst.End(nil)
	case declared.Ending == endingGRPCStatus:
		r.Download.dst.End(grpcStatus)
	}
	return time.Time{}, true
}

// IsReconnected reports whether TryEndStream was called.
func (r *Relay) IsReconnected() bool { return r.isReconnected }

// tryCloseWebSocket advances the closing handshake with both peers, and reports whether the handshake
// has ended. The client gets its Close frame first, and its reply is relayed to the upstream. Every
// message that the client has sent therefore still reaches the upstream.
func (r *Relay) tryCloseWebSocket(mayWait bool) bool {
	s, upload := r.stream, &r.Upload
	if s.CloseDeadline == 0 {
		if !s.ToClient.IsClosed() {
			_ = r.Download.dst.Write(streamframe.NewClientCloseFrame()) // Flush reports any error
		}
		s.CloseDeadline = monotime.FromTime(r.Download.waiter.Now().Add(closeFrameTimeout))
	}
	if !upload.isStopping {
		if !r.pollCloseFrame(&s.ToUpstream) && mayWait {
			return false
		}
		upload.isStopping = true
		if upload.Copy(); upload.phase == phaseStopped && !s.ToUpstream.IsClosed() {
			upload.recordWrite(upload.dst.Write(streamframe.NewUpstreamCloseFrame()))
			upload.flush()
		}
		s.CloseDeadline = monotime.FromTime(r.Download.waiter.Now().Add(closeFrameTimeout))
	}
	return r.pollCloseFrame(&s.ToClient) || !mayWait
}

// pollCloseFrame continues the upload and discards the upstream's data. It returns true if tracker has
// seen a Close frame, the upstream has closed its connection, or the stream's CloseDeadline has passed.
func (r *Relay) pollCloseFrame(tracker *streamframe.WebSocketTracker) bool {
	download := &r.Download
	_ = download.dst.Flush() // the exchange's last Flush reports any error
	r.Upload.Copy()
	chunk, err := download.src.Next()
	if err == nil {
		for len(chunk) > 0 {
			chunk = chunk[r.stream.ToClient.Advance(chunk):]
		}
		download.waiter.Yield()
	}
	return err != nil && err != transport.ErrWouldBlock || tracker.IsClosed() || !download.waiter.Now().Before(r.stream.CloseDeadline.ToTime())
}
