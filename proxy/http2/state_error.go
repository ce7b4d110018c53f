package http2

import (
	"errors"
	"io"
	"net"
	"syscall"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// sentinelErrors lists the errors that callers compare by identity. An error that wraps another listed
// error must come first. The names are part of the handover format.
var sentinelErrors = []struct {
	name string
	err  error
}{
	{"stream_refused", ErrStreamRefused},
	{"going_away", errGoingAway},
	{"http1_required", ErrHTTP1Required},
	{"unprocessed", ErrUnprocessed},
	{"head_too_large", ErrHeadTooLarge},
	{"head_rejected", errHeadRejected},
	{"trailers_rejected", errTrailersRejected},
	{"content_length_mismatch", errContentLengthMismatch},
	{"eof", io.EOF},
	{"unexpected_eof", io.ErrUnexpectedEOF},
	{"closed", net.ErrClosed},
}

// ExportError returns the state of an error of a Conn or a Stream, or nil if err is nil.
func ExportError(err error) *ErrorState {
	if err == nil {
		return nil
	}
	state := &ErrorState{Text: err.Error()}
	for _, sentinel := range sentinelErrors {
		if errors.Is(err, sentinel.err) {
			state.Sentinel = sentinel.name
			return state
		}
	}
	if reset, ok := errors.AsType[ResetError](err); ok {
		state.Reset = &ResetState{uint32(reset)}
	} else if messageErr, ok := errors.AsType[*message.Error](err); ok {
		state.Message = &MessageErrorState{messageErr.Status, messageErr.Text}
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		state.Errno = uint32(errno)
	}
	return state
}

// Restore returns an error with the text of the exported error, or nil if s is nil. errors.Is and
// errors.As find the same sentinel, ResetError, *message.Error or syscall.Errno in both errors.
func (s *ErrorState) Restore() error {
	if s == nil {
		return nil
	}
	cause := s.restoreCause()
	if cause != nil && cause.Error() == s.Text {
		return cause
	}
	return &restoredError{s.Text, cause}
}

// restoreCause returns the error that the restored error wraps. It returns nil if s has only Text, or
// if this ebbgate version does not know s.Sentinel.
func (s *ErrorState) restoreCause() error {
	switch {
	case s.Reset != nil:
		return ResetError(s.Reset.Code)
	case s.Message != nil:
		return &message.Error{Status: s.Message.Status, Text: s.Message.Text}
	case s.Errno != 0:
		return syscall.Errno(s.Errno)
	}
	for _, sentinel := range sentinelErrors {
		if sentinel.name == s.Sentinel {
			return sentinel.err
		}
	}
	return nil
}

// restoredError is an imported error whose text differs from that of its cause.
type restoredError struct {
	text  string
	cause error // may be nil
}

func (e *restoredError) Error() string { return e.text }
func (e *restoredError) Unwrap() error { return e.cause }
