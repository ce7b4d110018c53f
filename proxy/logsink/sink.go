package logsink

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/proxy/socket"
)

const (
	// maxPendingBytes limits the bytes that are queued while a batch is being written.
	maxPendingBytes = 4 << 20
	// batchDelay is how long the writer collects lines, so that many lines share one system call and
	// one wake-up.
	batchDelay = 10 * time.Millisecond
	// closeTimeout is how long Close waits for a blocked output.
	closeTimeout = time.Second
	// dropReportInterval is the minimum interval between two reports of dropped lines.
	dropReportInterval = 10 * time.Second
)

var errOutputBlocked = errors.New("writes to the log output are blocked or too slow")

// Sink is a non-blocking writer of lines. A background goroutine writes them in batches. While
// maxPendingBytes are queued, new lines are dropped.
//
// Each scheduler has its own queue. A batch has the lines of one queue after those of another, so lines
// from different schedulers can be out of order within a batch.
//
// Generations share an output during an upgrade, so their lines must not be mixed. A Sink writes only
// whole lines, in writes that the kernel performs atomically. The exception is a line longer than
// PIPE_BUF on a pipe.
type Sink struct {
	path    string // empty if the caller provided the output
	wakeup  chan struct{}
	closing chan struct{}
	done    chan struct{}
	queues  []lineQueue // by scheduler

	closeOnce sync.Once
	budget    queueBudget

	// Only the runWriter goroutine accesses these fields.
	out            lineWriter
	lastReportTime time.Time
	batchTimer     *time.Timer
	batches        [][]byte // the buffer that was last taken from each queue

	mu               sync.Mutex
	reopenedFile     *os.File // the file that runWriter switches to next
	isClosed         bool
	droppedLineCount int // since the last report
	lastDropCause    error
	dropLogger       hclog.Logger
}

// New returns a Sink that writes to w, and never closes it.
func New(w io.Writer) *Sink { return startSink(w, "", socket.SchedulerCount) }

// OpenFile returns a Sink that appends to the file at path.
func OpenFile(path string) (*Sink, error) {
	file, err := openLogFile(path)
	if err != nil {
		return nil, err
	}
	return startSink(file, path, socket.SchedulerCount), nil
}

func openLogFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
}

func startSink(w io.Writer, path string, schedulerCount int) *Sink {
	if w == os.Stdout || w == os.Stderr {
		// A Go program that does not handle SIGPIPE exits when the reader of its stdout or stderr
		// closes the pipe.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	}
	s := &Sink{
		path:       path,
		wakeup:     make(chan struct{}, 1),
		closing:    make(chan struct{}),
		done:       make(chan struct{}),
		queues:     make([]lineQueue, schedulerCount),
		batches:    make([][]byte, schedulerCount),
		batchTimer: time.NewTimer(batchDelay),
		out:        newLineWriter(w),
		dropLogger: hclog.NewNullLogger(),
	}
	go s.runWriter()
	return s
}

// SetDropLogger sets the logger to which dropped lines are reported.
func (s *Sink) SetDropLogger(log hclog.Logger) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropLogger = log
}

// Write is Queue for the first scheduler, so it keeps all its lines in order. It never fails.
func (s *Sink) Write(lines []byte) (int, error) {
	s.Queue(0, lines)
	return len(lines), nil
}

// Queue adds lines, which must end with a newline, to the given scheduler's queue. It drops them if the
// queues are full.
func (s *Sink) Queue(schedulerIndex int, lines []byte) {
	switch s.queues[schedulerIndex].push(lines, &s.budget) {
	case pushedFirst:
		s.notifyWriter()
	case pushDropped:
		s.recordDrop(lines, errOutputBlocked)
	case pushedLater, pushDiscarded:
	}
}

// Reopen opens the Sink's path again after log rotation. On error the old file stays in use. It does
// nothing for a Sink from [New].
func (s *Sink) Reopen() error {
	if s.path == "" {
		return nil
	}
	file, err := openLogFile(s.path)
	if err != nil {
		return err
	}
	s.mu.Lock()
	if !s.isClosed {
		file, s.reopenedFile = s.reopenedFile, file
		s.notifyWriter()
	}
	s.mu.Unlock()
	if file != nil { // the Sink is closed, or an earlier reopened file was never used
		return file.Close()
	}
	return nil
}

// Close writes the queued lines, and returns an error if that takes longer than closeTimeout. Lines
// that are passed to Write after Close are discarded.
func (s *Sink) Close() error {
	s.closeOnce.Do(func() { close(s.closing) })
	select {
	case <-s.done:
		return nil
	case <-time.After(closeTimeout):
		return errOutputBlocked
	}
}

func (s *Sink) notifyWriter() {
	select {
	case s.wakeup <- struct{}{}:
	default:
	}
}

// recordDrop counts lines as dropped.
func (s *Sink) recordDrop(lines []byte, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.droppedLineCount += bytes.Count(lines, []byte{'\n'})
	s.lastDropCause = cause
}

func (s *Sink) runWriter() {
	defer close(s.done)
	for s.waitForBatch() {
		s.flushBatch()
		if time.Since(s.lastReportTime) >= dropReportInterval {
			s.reportDrops()
		}
	}
	s.flushBatch()
	s.reportDrops() // may queue one more line

	s.mu.Lock()
	s.isClosed = true
	s.mu.Unlock()
	for i := range s.queues {
		s.queues[i].close()
	}
	s.flushBatch()
	s.closeFile()
}

// waitForBatch waits for a signal from notifyWriter, and then for batchDelay. It returns false if the
// Sink is closing.
func (s *Sink) waitForBatch() bool {
	select {
	case <-s.wakeup:
	case <-s.closing:
		return false
	}
	s.batchTimer.Reset(batchDelay)
	select {
	case <-s.batchTimer.C:
		return true
	case <-s.closing:
		return false
	}
}

// flushBatch writes the queued lines. It takes them before it checks for a reopened file, so that a line
// that is queued after Reopen never goes to the old file.
func (s *Sink) flushBatch() {
	for i := range s.queues {
		s.batches[i] = s.queues[i].swap(s.batches[i], &s.budget)
	}
	s.mu.Lock()
	reopened := s.reopenedFile
	s.reopenedFile = nil
	s.mu.Unlock()

	if reopened != nil {
		s.closeFile()
		s.out = newLineWriter(reopened)
	}
	for _, batch := range s.batches {
		if unwritten, err := s.out.writeLines(batch); err != nil {
			s.recordDrop(unwritten, err)
		}
	}
}

func (s *Sink) closeFile() {
	if s.path != "" {
		s.out.w.(*os.File).Close()
	}
}

func (s *Sink) reportDrops() {
	s.mu.Lock()
	dropped, cause, log := s.droppedLineCount, s.lastDropCause, s.dropLogger
	s.droppedLineCount = 0
	s.mu.Unlock() // log may write to this Sink
	if dropped == 0 {
		return
	}
	s.lastReportTime = time.Now()
	s.budget.isSuspended.Store(true)
	defer s.budget.isSuspended.Store(false)
	log.Warn("log lines were dropped", "lines", dropped, "cause", cause)
}
