package relay

import (
	"io"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/streamframe"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

const (
	// YieldBudget is the number of bytes that a task copies before it yields to other tasks.
	YieldBudget = 2 << 20
	// ChunkCost is added to the size of each chunk, so that a series of tiny
	// chunks also exhausts the budget.
	ChunkCost = 512
	// compressYieldBudget replaces YieldBudget while compressing, which is much slower than copying.
	// Both budgets correspond to about the same CPU time.
	compressYieldBudget = 256 << 10
)

// copierPhase is the state of a Copier.
type copierPhase uint8

const (
	phaseCopying copierPhase = iota
	phaseStopped             // the copier reached a message boundary while isStopping was set
	phaseEnded               // the source returned io.EOF, and the sink's End was called
	phaseFailed              // readErr or writeErr is set
)

// Copier copies one body from a source to a sink. It never blocks: Copy does
// what is possible now, and can be called again at any time.
type Copier struct {
	// DropTrailer, unless nil, selects the trailer fields that are not copied.
	DropTrailer func(message.Field) bool

	src         message.Source
	dst         message.Sink
	waiter      *socket.Waiter
	yieldBudget int

	phase          copierPhase
	isWriteBlocked bool // dst or the splice pipe holds bytes that the peer has not accepted
	isStopping     bool // stop at the tracker's next boundary
	shouldSplice   bool // the body is long enough to try splicing

	readErr  error
	writeErr error

	readBytes    int64
	lastProgress time.Time // when a byte was last read or written

	tracker streamframe.Tracker // nil unless the stream can be ended at a message boundary
	splicer splicer
}

// Start begins a body of the given length, which may be message.UnknownLength.
// waiter belongs to the task that calls Copy.
func (c *Copier) Start(src message.Source, dst message.Sink, length int64, waiter *socket.Waiter) {
	c.src, c.dst, c.waiter, c.lastProgress = src, dst, waiter, waiter.Now()
	c.phase, c.yieldBudget, c.shouldSplice = phaseCopying, YieldBudget, length >= minSpliceBytes
}

// IsDone reports whether the copier has failed or has flushed the whole body.
func (c *Copier) IsDone() bool {
	return c.phase == phaseFailed || c.phase == phaseEnded && !c.isWriteBlocked
}

// IsWriteBlocked reports whether the copier is waiting for the sink's peer to accept bytes.
func (c *Copier) IsWriteBlocked() bool { return c.isWriteBlocked }

// ReadErr returns the source's error, or nil.
func (c *Copier) ReadErr() error { return c.readErr }

// ReadBytes returns the number of body bytes read from the source.
func (c *Copier) ReadBytes() int64 { return c.readBytes }

// WrittenBytes is ReadBytes without the bytes that are still in the splice pipe.
func (c *Copier) WrittenBytes() int64 { return c.readBytes - c.splicer.getBufferedBytes() }

// LastProgress returns when a byte was last read or written.
func (c *Copier) LastProgress() time.Time { return c.lastProgress }

// Copy copies until the source or the sink would block, or the yield budget is exhausted.
func (c *Copier) Copy() {
	if c.IsDone() {
		return
	}
	progressBefore := c.countProgress()
	if !c.isWriteBlocked || c.flush() {
		c.copyChunks()
	}
	if c.countProgress() != progressBefore {
		c.lastProgress = c.waiter.Now()
	}
}

// countProgress returns a counter that grows with every byte read or written.
func (c *Copier) countProgress() int64 { return c.readBytes + c.splicer.sentBytes + c.dst.SentBytes() }

// copyChunks copies the available chunks and then flushes the sink once.
func (c *Copier) copyChunks() {
	for budget := c.yieldBudget; c.phase == phaseCopying && !c.isWriteBlocked; {
		if budget <= 0 {
			c.waiter.Yield()
			break
		}
		n, err := c.copyChunk()
		if err == transport.ErrWouldBlock {
			break
		}
		if err != nil {
			// The sink is not flushed, so an unsent response head can still be discarded.
			c.phase, c.readErr = phaseFailed, err
		}
		budget -= n + ChunkCost
	}
	if c.phase != phaseFailed && !c.isWriteBlocked {
		c.flush()
	}
}

// copyChunk copies one chunk, and returns its size or the source's error.
func (c *Copier) copyChunk() (int, error) {
	if c.isStopping && c.tracker.AtBoundary() {
		c.phase = phaseStopped
		return 0, nil
	}
	if c.shouldSplice && c.splicer.open(c.src, c.dst) {
		return c.spliceChunk()
	}
	chunk, err := c.src.Next()
	if err == io.EOF {
		c.endBody()
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	if c.tracker != nil {
		chunk = c.trackChunk(chunk)
	}
	c.readBytes += int64(len(chunk))
	c.recordWrite(c.dst.Write(chunk))
	return len(chunk), nil
}

// spliceChunk is copyChunk for an open splicer.
func (c *Copier) spliceChunk() (int, error) {
	n, err := c.splicer.fill()
	switch err {
	case nil:
		c.splicer.consume(c.src)
		c.readBytes += c.splicer.getBufferedBytes()
		c.flush()
		return n, nil
	case io.EOF:
		return 0, io.ErrUnexpectedEOF
	case socket.ErrUrgentData:
		c.shouldSplice = false // the rest of the body is copied in user space
		return 0, nil
	default:
		return 0, err
	}
}

// trackChunk passes chunk to the tracker, and returns the part of it to write.
// While isStopping is set, that part ends at the first boundary.
func (c *Copier) trackChunk(chunk []byte) []byte {
	for n := 0; n < len(chunk); {
		if n += c.tracker.Advance(chunk[n:]); c.isStopping {
			return chunk[:n]
		}
	}
	return chunk
}

func (c *Copier) endBody() {
	trailers := c.src.Trailers()
	if c.DropTrailer != nil {
		trailers = trailers.Without(c.DropTrailer)
	}
	c.dst.End(trailers)
	c.phase = phaseEnded
}

// flush reports whether all buffered bytes were sent.
func (c *Copier) flush() bool {
	err := c.dst.Flush()
	if err == nil && c.splicer.isOpen() {
		err = c.splicer.drain()
	}
	c.recordWrite(err)
	return err == nil
}

// recordWrite updates the state with the result of a write or a flush.
func (c *Copier) recordWrite(err error) {
	if c.isWriteBlocked = err == transport.ErrWouldBlock; err != nil && !c.isWriteBlocked {
		c.phase, c.writeErr = phaseFailed, err
	}
}
