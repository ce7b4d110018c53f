package relay

import (
	"cmp"
	"errors"
	"time"

	"github.com/ebbgate/ebbgate/proxy/grpcframe"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// Endpoints are the sources and sinks with which a restored Relay continues.
type Endpoints struct {
	Client       message.Client
	Upstream     message.Upstream
	RequestBody  message.Source    // the source of the upload; nil means Client; a tunnel ignores this field
	ResponseBody message.Source    // the source of the download; nil means Upstream
	Compressor   message.Sink      // required if State.IsCompressing is set
	GRPCBudget   *grpcframe.Budget // required if State.GRPC is set
}

// Export returns the relay's state. Call it before exporting the sinks, because it moves bytes from
// the splice pipes to the sinks. It also copies bytes from the buffers of the sources. Afterwards,
// only Close may be called.
func (r *Relay) Export() State {
	s := State{
		Upload: r.Upload.exportState(), Download: r.Download.exportState(), Stream: r.stream, Liveness: r.liveness.export(),
		IsTunnel: r.isTunnel, HasKnownLength: r.hasKnownLength, IsCompressing: r.isCompressing, IsReconnected: r.isReconnected,
	}
	if r.grpcMessages.Source != nil {
		s.GRPC = r.grpcMessages.Export()
	}
	return s
}

// Restore initializes a zero Relay to continue from s. It does not read or write. The caller must set
// DropTrailer. If ReplaceSink was called before the export, the caller must call it again.
func (r *Relay) Restore(s *State, e Endpoints, waiter *socket.Waiter) {
	r.isTunnel, r.hasKnownLength, r.isReconnected, r.liveness = s.IsTunnel, s.HasKnownLength, s.IsReconnected, s.Liveness.restore()
	if s.IsTunnel || e.RequestBody == nil {
		e.RequestBody = e.Client
	}
	r.Upload.restoreState(&s.Upload, e.RequestBody, e.Upstream, waiter)
	r.Download.restoreState(&s.Download, cmp.Or[message.Source](e.ResponseBody, e.Upstream), e.Client, waiter)
	r.Download.shouldSplice = r.Download.shouldSplice || s.HasKnownLength // format 1 has no ShouldSplice
	if s.GRPC != nil {
		r.AlignGRPCMessages(e.GRPCBudget)
		r.grpcMessages.Import(s.GRPC)
	}
	if s.IsCompressing {
		r.CompressDownload(e.Compressor)
	}
	if s.Stream != nil {
		r.setStream(s.Stream)
	}
}

func (c *Copier) exportState() CopierState {
	if c.dst == nil {
		return CopierState{IsUnstarted: true}
	}
	progressBefore := c.countProgress()
	if c.Unsplice(); c.countProgress() != progressBefore {
		c.lastProgress = time.Now() // the waiter's cached time is from the task's last run
	}
	return CopierState{
		Ended: c.phase == phaseEnded, Bytes: c.readBytes, LastProgress: monotime.FromTime(c.lastProgress),
		IsFlushed: !c.isWriteBlocked, ShouldSplice: c.shouldSplice, IsStopping: c.isStopping, IsStopped: c.phase == phaseStopped,
		ReadError: formatError(c.readErr), WriteError: formatError(c.writeErr),
	}
}

func (c *Copier) restoreState(s *CopierState, src message.Source, dst message.Sink, waiter *socket.Waiter) {
	if s.IsUnstarted {
		return
	}
	c.Start(src, dst, message.UnknownLength, waiter)
	c.readBytes, c.lastProgress = s.Bytes, s.LastProgress.ToTime()
	c.isWriteBlocked, c.shouldSplice, c.isStopping = !s.IsFlushed, s.ShouldSplice, s.IsStopping
	switch c.readErr, c.writeErr = parseError(s.ReadError), parseError(s.WriteError); {
	case c.readErr != nil || c.writeErr != nil:
		c.phase = phaseFailed
	case s.Ended:
		c.phase = phaseEnded
	case s.IsStopped:
		c.phase = phaseStopped
	}
}

func (c *livenessCheck) export() LivenessState {
	return LivenessState{monotime.FromTime(c.ackedAt), monotime.FromTime(c.nextCheckAt), monotime.FromTime(c.failingSince)}
}

func (s *LivenessState) restore() livenessCheck {
	return livenessCheck{s.AckedAt.ToTime(), s.NextCheckAt.ToTime(), s.FailingSince.ToTime()}
}

func formatError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func parseError(text string) error {
	if text == "" {
		return nil
	}
	return errors.New(text)
}
