package logsink

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// fakeOutput is an output that can block or report a full disk.
type fakeOutput struct {
	unblock chan struct{} // if not nil, Write blocks until it is closed

	mu        sync.Mutex
	writes    []string
	isFull    bool
	freeBytes int // accepted before ENOSPC, if isFull
}

func (o *fakeOutput) Write(p []byte) (n int, err error) {
	if o.unblock != nil {
		<-o.unblock
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.isFull {
		p, err, o.freeBytes = p[:o.freeBytes], syscall.ENOSPC, 0
	}
	o.writes = append(o.writes, string(p))
	return len(p), err
}

func (o *fakeOutput) getText() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(o.writes, "")
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	expect.NoError(t, err)
	return string(data)
}

func waitForFlush() { synctest.Sleep(batchDelay) }

func TestSink_SplitsBatchesAtPipeAtomicWriteSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out fakeOutput
		sink := New(&out)
		defer sink.Close()
		short, long := strings.Repeat("s", 99)+"\n", strings.Repeat("l", 2*pipeAtomicWriteSize)+"\n"
		const linesPerWrite = pipeAtomicWriteSize / 100
		for range linesPerWrite + 1 {
			fmt.Fprint(sink, short)
		}
		fmt.Fprint(sink, long)
		fmt.Fprint(sink, short)
		waitForFlush()
		expect.Equal(t, "writes", strings.Join(out.writes, "|"), strings.Repeat(short, linesPerWrite)+"|"+short+"|"+long+"|"+short)
	})
}

func TestSink_DropsLinesWhileOutputBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := fakeOutput{unblock: make(chan struct{})}
		sink := New(&out)
		defer sink.Close()
		NewLogger(config.Log{Level: "info"}, sink).Info("first")
		waitForFlush()

		line := strings.Repeat("x", 1023) + "\n"
		for range maxPendingBytes/len(line) + 7 {
			fmt.Fprint(sink, line) // synctest would report a deadlock if this blocked
		}
		close(out.unblock)
		waitForFlush()
		expect.Equal(t, "written line count", strings.Count(out.getText(), line), maxPendingBytes/len(line))
		expect.NoError(t, sink.Close())
		expect.Contains(t, strings.ReplaceAll(out.getText(), line, ""), "log lines were dropped", "lines=7 ")
	})
}

func TestQueue_KeepsEachSchedulersOrderAndLosesNothingAtClose(t *testing.T) {
	const schedulerCount, lineCount = 4, 2000
	var out fakeOutput
	sink := startSink(&out, "", schedulerCount)
	var schedulers sync.WaitGroup
	for index := range schedulerCount {
		schedulers.Go(func() {
			for number := range lineCount {
				sink.Queue(index, fmt.Appendln(nil, index, number))
			}
		})
	}
	schedulers.Wait()
	expect.NoError(t, sink.Close())
	var counts [schedulerCount]int
	for line := range strings.Lines(out.getText()) {
		index := int(line[0] - '0')
		expect.Equal(t, "line", line, fmt.Sprintln(index, counts[index]))
		counts[index]++
	}
	expect.Equal(t, "line counts", counts, [...]int{lineCount, lineCount, lineCount, lineCount})
}

func TestQueue_SchedulersShareOneLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out fakeOutput
		sink, line := startSink(&out, "", 4), strings.Repeat("x", 1023)+"\n"
		defer sink.Close()
		for batchCount := 1; batchCount <= 2; batchCount++ {
			for i := range 2 * maxPendingBytes / len(line) {
				sink.Queue(i%4, []byte(line))
			}
			waitForFlush()
			expect.Equal(t, "written bytes", len(out.getText()), batchCount*maxPendingBytes)
		}
	})
}

func TestClose_TimesOutWhileOutputBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := fakeOutput{unblock: make(chan struct{})}
		defer close(out.unblock)
		sink, start := New(&out), time.Now()
		fmt.Fprintln(sink, "line")
		expect.ErrorIs(t, sink.Close(), errOutputBlocked)
		expect.Equal(t, "duration of Close", time.Since(start), closeTimeout)
	})
}

func TestClose_SkipsBatchDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out fakeOutput
		sink, start := New(&out), time.Now()
		fmt.Fprintln(sink, "line")
		synctest.Wait()
		expect.NoError(t, sink.Close())
		expect.Equal(t, "output and elapsed time", fmt.Sprint(out.getText(), time.Since(start)), "line\n0s")
	})
}

func TestSink_FullDiskIsReportedAndTruncatesOneLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, reports := fakeOutput{isFull: true, freeBytes: 6}, fakeOutput{}
		sink := New(&out)
		sink.SetDropLogger(NewLogger(config.Log{Level: "warn", Format: config.JSON}, &reports))
		fmt.Fprint(sink, "one\ntwo\nthree\n")
		waitForFlush()
		expect.Contains(t, reports.getText(), `"cause":"no space left on device","lines":2`)
		out.mu.Lock()
		out.isFull = false
		out.mu.Unlock()
		fmt.Fprintln(sink, "four")
		expect.NoError(t, sink.Close())
		expect.Equal(t, "output", out.getText(), "one\ntw\nfour\n")
	})
}

func TestReopen_FollowsRotationAndKeepsOldFileOnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "access.log")
		sink, err := OpenFile(path)
		expect.NoError(t, err)
		expect.NoError(t, os.Rename(path, path+".1"))
		expect.NoError(t, os.Mkdir(path, 0o700))
		if sink.Reopen() == nil {
			t.Error("Reopen opened a directory")
		}
		fmt.Fprintln(sink, "before")
		waitForFlush()

		expect.NoError(t, os.Remove(path))
		expect.NoError(t, errors.Join(sink.Reopen(), sink.Reopen()))
		fmt.Fprintln(sink, "after")
		expect.NoError(t, sink.Close())
		expect.Equal(t, "output", readFile(t, path+".1"), "before\n")
		expect.Equal(t, "output", readFile(t, path), "after\n")
	})
}

func TestSink_SharedFileLosesNoLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	var generations sync.WaitGroup
	for _, name := range []string{"old", "new"} {
		sink, err := OpenFile(path)
		expect.NoError(t, err)
		generations.Go(func() {
			defer sink.Close()
			for range 10000 {
				fmt.Fprintln(sink, name)
			}
		})
	}
	generations.Wait()
	text := readFile(t, path)
	expect.Equal(t, "line counts", fmt.Sprint(strings.Count(text, "old\n"), strings.Count(text, "new\n")), "10000 10000")
}

func BenchmarkWrite(b *testing.B) {
	sink, line := New(io.Discard), []byte(strings.Repeat("x", 255)+"\n")
	defer sink.Close()
	b.ReportAllocs()
	var spare []byte
	for i := 0; b.Loop(); i++ {
		_, _ = sink.Write(line)
		if i%1000 == 0 { // otherwise the queue fills, and the benchmark measures dropping
			spare = sink.queues[0].swap(spare, &sink.budget)
		}
	}
}

// BenchmarkLockHold_ProcessLog measures the line for a failed request. hclog holds its mutex while it
// formats a line.
func BenchmarkLockHold_ProcessLog(b *testing.B) {
	log := NewLogger(config.Log{Level: "info"}, io.Discard)
	for b.Loop() {
		log.Warn("request failed", "id", "4bf92f3577b34da6a3ce929d0e0e4736", "status", 502, "pool", "app",
			"upstream", "10.0.0.1:80", "error", "connection_refused", "cause", "connect: connection refused")
	}
}
