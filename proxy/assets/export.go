package assets

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/message"
)

// The structs in this file are part of the handover format. gob encodes their field names, so the
// names must not change.

// RecorderState is the state of an unfinished Recorder, from which another process continues.
type RecorderState struct {
	Header []byte // as in the file of a copy
	Body   []byte // the bytes recorded so far
}

// Export closes r and returns its state. The result is nil if r is no longer recording.
func (r *Recorder) Export() *RecorderState {
	e := r.entry
	if e == nil {
		return nil
	}
	r.Close()
	header, err := json.Marshal(fileHeader{e.metadata, e.content.fields})
	if err != nil {
		return nil // commitCopy would have discarded the copy too
	}
	return &RecorderState{header, e.content.body}
}

// ImportRecorder returns a Recorder that continues from state and reads from body. It returns nil if
// state is invalid or a limit of the store is reached. The asset is then recorded from a later
// response.
func (s *Store) ImportRecorder(state *RecorderState, body message.Source, now time.Time) *Recorder {
	var header fileHeader
	if json.Unmarshal(state.Header, &header) != nil {
		return nil
	}
	e := &entry{metadata: header.Metadata, content: &content{fields: header.Fields}, usage: usage{SeenAt: now.UnixNano()}}
	r := s.admitRecorder(e, max(e.DeclaredLength, int64(len(state.Body))), now)
	if r != nil {
		r.Source, e.content.body = body, append(e.content.body, state.Body...)
	}
	return r
}

// CopyState is the unsent part of a Copy's body. The bytes are in File, or else in Body.
type CopyState struct {
	File           fdtable.Index
	Body           []byte
	Offset         int64
	RemainingBytes int64
}

// Export returns the state of c, and adds a duplicate of its descriptor to fds. Call it after
// BuildResponse. The caller must still close c.
func (c *Copy) Export(fds *fdtable.Table) *CopyState {
	state := &CopyState{RemainingBytes: c.remainingBytes}
	if c.file != nil {
		if fd, err := unix.FcntlInt(c.file.Fd(), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			_, bodyOffset, _ := c.body.Outer()
			readBytes, _ := c.body.Seek(0, io.SeekCurrent) // this call cannot fail
			state.File, state.Offset = fds.Add(fd), bodyOffset+readBytes
			return state
		}
	}
	// The error is ignored. It leaves Body too short, so the imported Copy fails at the same offset.
	state.Body, _ = io.ReadAll(io.LimitReader(c.body, c.remainingBytes))
	return state
}

// ImportCopy returns a Copy that supplies the rest of the body. The caller must close it.
func ImportCopy(state *CopyState, fds *fdtable.Table, waiter Waiter) (*Copy, error) {
	if state.Offset < 0 || state.RemainingBytes < 0 {
		return nil, fmt.Errorf("invalid asset copy state: Offset=%d, RemainingBytes=%d", state.Offset, state.RemainingBytes)
	}
	c := &Copy{waiter: waiter, remainingBytes: state.RemainingBytes}
	var content io.ReaderAt = bytes.NewReader(state.Body)
	if state.File != 0 {
		fd, err := fds.Take(state.File)
		if err != nil {
			return nil, fmt.Errorf("cannot import the asset copy: %w", err)
		}
		c.file = os.NewFile(uintptr(fd), "retained copy")
		content = c.file
	}
	c.body = io.NewSectionReader(content, state.Offset, state.RemainingBytes)
	return c, nil
}

// MissState is the state of a Miss.
type MissState struct {
	Status     int
	Reason     []byte
	Fields     []message.FieldState
	Length     int64
	Body       []byte
	IsComplete bool
}

// Export returns the state of m.
func (m *Miss) Export() *MissState {
	return &MissState{m.head.Status, m.head.Reason, m.head.Fields.Export(), m.head.Length, m.body, m.isComplete}
}

// ImportMiss is the inverse of [Miss.Export].
func ImportMiss(s *MissState) (*Miss, error) {
	if err := message.ValidateFields(s.Fields); err != nil {
		return nil, err
	}
	head := message.Response{Status: s.Status, Reason: s.Reason, Fields: message.ImportFields(s.Fields), Length: s.Length}
	return &Miss{head, s.Body, s.IsComplete}, nil
}
