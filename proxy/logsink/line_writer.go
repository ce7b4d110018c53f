package logsink

import (
	"bytes"
	"io"
	"os"
)

// lineWriter writes whole lines to an output that other processes also write to.
type lineWriter struct {
	w               io.Writer
	atomicWriteSize int  // the largest write that the kernel does not interleave
	hasPartialLine  bool // a failed write ended inside a line
}

func newLineWriter(w io.Writer) lineWriter {
	if file, ok := w.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return lineWriter{w: w, atomicWriteSize: maxPendingBytes}
		}
	}
	return lineWriter{w: w, atomicWriteSize: pipeAtomicWriteSize}
}

// writeLines writes lines. On error it also returns the bytes that were not written.
func (w *lineWriter) writeLines(lines []byte) (unwritten []byte, err error) {
	if w.hasPartialLine && len(lines) > 0 {
		if _, err := io.WriteString(w.w, "\n"); err != nil {
			return lines, err
		}
		w.hasPartialLine = false
	}
	for len(lines) > 0 {
		n, err := w.w.Write(takeWholeLines(lines, w.atomicWriteSize))
		if err != nil {
			w.hasPartialLine = n > 0 && lines[n-1] != '\n'
			return lines[n:], err
		}
		lines = lines[n:]
	}
	return nil, nil
}

// takeWholeLines returns as many lines as fit in limit bytes, and at least one line.
func takeWholeLines(lines []byte, limit int) []byte {
	if len(lines) <= limit {
		return lines
	}
	end := bytes.LastIndexByte(lines[:limit], '\n')
	if end < 0 {
		end = bytes.IndexByte(lines, '\n')
	}
	if end < 0 {
		return lines
	}
	return lines[:end+1]
}
