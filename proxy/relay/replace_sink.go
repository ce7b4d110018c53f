package relay

import (
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
)

// IsThrottled reports whether c would read more of the body if its sink were not blocked.
func (c *Copier) IsThrottled() bool { return c.isWriteBlocked && c.phase == phaseCopying }

// Sink returns the sink to which c writes.
func (c *Copier) Sink() message.Sink { return c.dst }

// ReplaceSink makes c write to dst, which must forward the bytes to c's previous sink. Any bytes in the
// splice pipe are written to dst at once, so dst must accept a Write even while it is blocked.
func (c *Copier) ReplaceSink(dst message.Sink) {
	c.dst = dst
	c.Unsplice()
}

// Unsplice moves the bytes in the splice pipe to the sink's write buffer.
func (c *Copier) Unsplice() {
	if c.splicer.isOpen() {
		_ = c.dst.Write(c.splicer.pipe.ReadAll()) // the next Flush, in either process, reports any error
		c.splicer.close()
	}
}

// FlushAfterEnd flushes the sink if the body has ended, and otherwise does nothing. It is needed after
// ReplaceSink: Copy stops after one successful Flush, but the new sink may still hold bytes.
func (c *Copier) FlushAfterEnd() {
	if c.phase != phaseEnded {
		return
	}
	progressBefore := c.countProgress()
	if c.flush(); c.countProgress() != progressBefore {
		c.lastProgress = c.waiter.Now()
	}
}

// ReadEnd reads the end of the body without waiting for the blocked sink, so that the source can be
// released. Call it only after the copier has read the declared length. Copy would wait for the sink
// first.
func (c *Copier) ReadEnd() {
	c.Unsplice()
	if _, err := c.copyChunk(); err != nil && err != transport.ErrWouldBlock {
		c.phase, c.readErr = phaseFailed, err
	}
}
