package message

import "fmt"

// MaxFields bounds the memory used by a head with many small fields.
const MaxFields = 1000

// Error describes an invalid message. It never includes text from the message.
type Error struct {
	Status int // the response status for a request with this error
	Text   string
}

func (e *Error) Error() string { return e.Text }

// Errors that apply to every HTTP version.
var (
	ErrMalformedTarget      = NewMalformedError("malformed request target")
	ErrInvalidHost          = NewMalformedError("Host is missing, repeated or malformed")
	ErrMalformedFieldName   = NewMalformedError("malformed field name")
	ErrControlCharacter     = NewMalformedError("control character in a line")
	ErrInvalidContentLength = NewMalformedError("Content-Length is not a number, or has conflicting values")
	ErrTooManyFields        = &Error{431, fmt.Sprintf("more than %d fields", MaxFields)}
	ErrConnectUnsupported   = &Error{501, "CONNECT is not supported"}
)

// NewMalformedError returns the Error of a message that breaks its protocol's rules.
func NewMalformedError(text string) *Error { return &Error{400, text} }

// NewTooLargeError returns the Error of a head or trailers larger than limit.
func NewTooLargeError(limit int) *Error {
	return &Error{431, fmt.Sprintf("header section is larger than limits.head, %d bytes", limit)}
}

// NewRequestTooLargeError is like NewTooLargeError, but for a request head whose target has at least
// targetSize bytes. If the target exceeds half of limit, the status is 414 (RFC 9112 §3).
func NewRequestTooLargeError(limit, targetSize int) *Error {
	if targetSize > limit/2 {
		return &Error{414, fmt.Sprintf("the request target makes the head larger than limits.head, %d bytes", limit)}
	}
	return NewTooLargeError(limit)
}
