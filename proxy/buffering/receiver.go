package buffering

import (
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

const (
	// minPrefetchBytes is the size of the smallest body that is prefetched, which means left in the
	// connection's buffer. A smaller body would not benefit: it is never spliced, and it usually
	// arrives in one chunk, which the spool does not copy.
	minPrefetchBytes = 16 << 10
	// prefetchTimeout is how long a body stays in the connection's buffer before it moves to the spool.
	prefetchTimeout = 50 * time.Millisecond
	// maxUnreservedBytes is the largest body that fits in a connection's buffer at its default size.
	maxUnreservedBytes = 64 << 10
)

// phase is the state of a Receiver. A Receiver moves only forward through the values below. The
// values are part of the handover format.
type phase uint8

const (
	// phaseDeferred means that the memory for a sample could not be reserved yet. The body goes to the
	// spool, and the HTTP/2 window does not grow.
	phaseDeferred phase = iota
	// phaseSampling measures the body's rate for up to slowBodyTime. The memory for the sample is
	// reserved during this phase.
	phaseSampling
	// phaseSlow receives the rest of the body into the spool.
	phaseSlow
)

// ErrYield means that the caller must let other tasks run, and then call [Receiver.Receive] again.
var ErrYield = errors.New("the yield budget is exhausted")

// Receiver receives one request body until it can be forwarded. It never blocks. The caller sets the
// exported fields and calls Start, then Receive until it returns a final result, and then Stop.
type Receiver struct {
	Request      *message.Request
	Body         *replay.Body
	Pool         *config.Pool
	IsRepeatable bool // the spool is also the copy from which a retry is sent

	client        message.Source
	prefetcher    transport.Prefetcher // nil unless the body is accumulating in the connection's buffer
	phase         phase
	sampleStart   time.Time // when phaseSampling began
	sampleOffset  int64     // receivedBytes at sampleStart
	lastProgress  time.Time
	receivedBytes int64
	hasEnded      bool // the source has returned io.EOF
}

// Start begins to receive the body from client.
func (r *Receiver) Start(client message.Source, now time.Time) {
	r.client, r.lastProgress = client, now
	if !r.tryStartSample(now) {
		r.setWindowFixed(true)
	}
}

// tryStartSample enters phaseSampling. It returns false if the memory for the sample cannot be
// reserved.
func (r *Receiver) tryStartSample(now time.Time) bool {
	sampleBytes := r.getSampleBytes()
	if sampleBytes > maxUnreservedBytes && !r.Body.ReserveSample(sampleBytes) {
		return false
	}
	r.phase, r.sampleStart, r.sampleOffset = phaseSampling, now, r.receivedBytes
	// A small repeatable body is not spliced, so reading it at once saves a system call.
	isReadAtOnce := sampleBytes < minPrefetchBytes || r.IsRepeatable && sampleBytes <= maxUnreservedBytes
	if !isReadAtOnce && (r.receivedBytes+sampleBytes == r.Request.Length || r.Pool.BufferRequests == config.BufferAuto) {
		r.prefetcher, _ = r.client.(transport.Prefetcher)
	}
	return true
}

// getSampleBytes returns the size of a sample that starts at the next unread byte.
func (r *Receiver) getSampleBytes() int64 {
	if r.Request.Length == message.UnknownLength {
		return minSampleBytes
	}
	return min(r.Request.Length-r.receivedBytes, minSampleBytes)
}

func (r *Receiver) setWindowFixed(isFixed bool) {
	if stream, ok := r.client.(transport.WindowFixer); ok {
		stream.SetWindowFixed(isFixed)
	}
}

// Receive reads the part of the body that has arrived. It returns nil when the request can be
// forwarded: the body is complete, is fast, or does not fit in the spool. After
// transport.ErrWouldBlock or [ErrYield], call Receive again. Any other error is from the client.
func (r *Receiver) Receive(now time.Time) error {
	if r.phase == phaseDeferred && r.tryStartSample(now) {
		r.setWindowFixed(false)
	}
	if r.prefetcher != nil {
		sampleBytes := r.getSampleBytes()
		switch err := r.prefetcher.Prefetch(int(sampleBytes)); {
		case err == nil && r.canForward(r.receivedBytes+sampleBytes, now):
			return nil
		case err == transport.ErrWouldBlock && now.Sub(r.sampleStart) < prefetchTimeout:
			return err
		}
		r.endPrefetch()
	}
	if r.phase == phaseSampling && now.Sub(r.sampleStart) >= slowBodyTime {
		r.phase = phaseSlow
		r.Body.ReleaseSample()
	}
	for budget := relay.YieldBudget; !r.canForward(r.receivedBytes, now); {
		if budget <= 0 {
			return ErrYield
		}
		n, err := r.Body.Preload(r.Pool.Retry.ReplayLimit, r.IsRepeatable)
		if err != nil {
			return r.handlePreloadError(err)
		}
		r.receivedBytes, r.lastProgress = r.receivedBytes+int64(n), now
		budget -= n + relay.ChunkCost
	}
	return nil
}

func (r *Receiver) handlePreloadError(err error) error {
	if r.hasEnded = err == io.EOF; r.hasEnded || errors.Is(err, replay.ErrSpoolFull) {
		return nil
	}
	return err
}

func (r *Receiver) canForward(arrivedBytes int64, now time.Time) bool {
	return arrivedBytes == r.Request.Length ||
		r.Pool.BufferRequests == config.BufferAuto && r.phase == phaseSampling &&
			isFast(r.Request.Length-r.sampleOffset, arrivedBytes-r.sampleOffset, now.Sub(r.sampleStart))
}

// GetDeadline returns how long the caller may wait after Receive has returned transport.ErrWouldBlock.
// If isStall is true, reaching deadline means that the client has sent nothing for stallTimeout.
func (r *Receiver) GetDeadline(stallTimeout time.Duration) (deadline time.Time, isStall bool) {
	switch stallAt, sampleEnd := r.lastProgress.Add(stallTimeout), r.sampleStart.Add(slowBodyTime); {
	case r.prefetcher != nil:
		return r.sampleStart.Add(prefetchTimeout), false
	case r.phase == phaseSampling && sampleEnd.Before(stallAt):
		return sampleEnd, false
	default:
		return stallAt, true
	}
}

// ReceivedBytes returns the number of body bytes that were read from the client.
func (r *Receiver) ReceivedBytes() int64 { return r.receivedBytes }

// Stop ends the buffering, so that the client's connection can be read normally. If part of the body
// is unread, the memory for the sample stays reserved until an attempt starts.
func (r *Receiver) Stop() {
	r.endPrefetch()
	switch {
	case r.phase == phaseDeferred:
		r.setWindowFixed(false)
	case r.hasEnded || r.receivedBytes == r.Request.Length:
		r.Body.ReleaseSample()
	}
}

func (r *Receiver) endPrefetch() {
	if r.prefetcher != nil {
		r.prefetcher.EndPrefetch()
		r.prefetcher = nil
	}
}

// DeclareLength adds Content-Length to a request of unknown length whose body is complete. A body with
// trailers keeps its unknown length, because HTTP/1.1 allows trailers only after a chunked body.
func (r *Receiver) DeclareLength() {
	if !r.hasEnded || len(r.Body.Trailers()) > 0 {
		return
	}
	r.Request.Length = r.receivedBytes
	r.Request.Fields.Remove(1<<message.Trailer | 1<<message.ContentLength)
	r.Request.Fields.Add(message.ContentLength, strconv.AppendInt(nil, r.receivedBytes, 10))
}
