package tlsconn

import (
	"bytes"
	"crypto/fips140"
	"errors"
	"fmt"
	"io"
)

// The structs in this file are part of the handover formats. gob encodes their field names, so the
// fields must not be renamed or change type.

// State is an exported TLS connection. Its secrets are enough to decrypt and
// forge the connection's records, so it must never be written to a disk or a log.
type State struct {
	Suite    uint16 // the ID of the cipher suite, which implies the version; zero if a failure has discarded the keys
	IsClient bool
	In, Out  Direction

	Opened   []byte // decrypted application data that has not been read
	Unopened []byte // received records that are not decrypted; the last may be partial
	Unsent   []byte // encrypted records that are not sent; the first may be partial

	HasCloseNotify      bool // In was closed by close_notify
	RequiresCloseNotify bool

	IdleRecords   uint8  // consecutive records without application data
	UpdateRead    uint8  // bytes received of a fragmented KeyUpdate
	UpdateOwed    bool   // the peer has requested a KeyUpdate that has not been sent
	UpdateAsked   bool   // this side has requested a KeyUpdate that has not been received
	PartialTicket []byte // bytes received of a fragmented NewSessionTicket
}

// Direction is the state of the receiving or the sending direction.
type Direction struct {
	Secret   []byte   // the current traffic secret; in TLS 1.2, the write key followed by the write IV
	Sequence uint64   // the sequence number of the next record
	Closed   bool     // this direction has ended
	Failure  *Failure // the error that ended it, if any
}

// Failure is an exported error.
type Failure struct {
	Message         string
	IsUnexpectedEOF bool // the stream ended inside a record
}

func (f *Failure) Error() string { return f.Message }

// Is lets callers recognize a truncated stream, as they could before the export.
func (f *Failure) Is(target error) bool { return f.IsUnexpectedEOF && target == io.ErrUnexpectedEOF }

func (s State) hasKeys() bool { return s.Suite != 0 || s.In.Failure == nil || s.Out.Failure == nil }

// Validate returns an error if this process cannot import s. In FIPS mode the error is ErrFIPSMode.
func (s State) Validate() error {
	switch suite := findCipherSuite(s.Suite); {
	case !s.hasKeys():
		return nil
	case fips140.Enabled():
		return ErrFIPSMode
	case suite == nil:
		return fmt.Errorf("%#04x is not a supported cipher suite", s.Suite)
	case len(s.In.Secret) != suite.secretSize || len(s.Out.Secret) != suite.secretSize:
		return fmt.Errorf("traffic secrets have %d and %d bytes, expected %d bytes", len(s.In.Secret), len(s.Out.Secret), suite.secretSize)
	case bytes.Equal(s.In.Secret, s.Out.Secret):
		return errors.New("both directions have the same secret")
	case s.In.Sequence > maxSequence:
		return fmt.Errorf("receive sequence number %d is out of range", s.In.Sequence)
	case suite.isTLS12:
		return s.validateTLS12()
	default:
		return s.validateTLS13()
	}
}

func (s State) validateTLS12() error {
	switch {
	case s.Out.Sequence == 0 || s.Out.Sequence > maxSequence+1: // the Finished record has used sequence number 0, and an alert may follow the last data record
		return fmt.Errorf("send sequence number %d is out of range", s.Out.Sequence)
	case s.UpdateRead > 0 || s.UpdateOwed || s.UpdateAsked || len(s.PartialTicket) > 0:
		return errors.New("a TLS 1.2 connection has a pending KeyUpdate or NewSessionTicket")
	default:
		return nil
	}
}

func (s State) validateTLS13() error {
	switch ticketSize := getMessageSize(s.PartialTicket); {
	case s.Out.Sequence > maxRecordsPerKey+1: // an alert may follow the last data record of a key
		return fmt.Errorf("send sequence number %d exceeds the limit of %d records per key", s.Out.Sequence, maxRecordsPerKey)
	case int(s.UpdateRead) > len(keyUpdateHeader):
		return fmt.Errorf("partial KeyUpdate has %d bytes, expected at most %d", s.UpdateRead, len(keyUpdateHeader))
	case len(s.PartialTicket) >= ticketSize:
		return fmt.Errorf("partial NewSessionTicket has %d bytes, expected fewer than %d", len(s.PartialTicket), ticketSize)
	default:
		return nil
	}
}

// Format implements [fmt.Formatter]. It omits secrets and content for every verb.
func (s State) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "{suite %#04x, in %v, out %v, %d bytes unread, %d unsent}",
		s.Suite, s.In, s.Out, len(s.Opened)+len(s.Unopened), len(s.Unsent))
}

// Format implements [fmt.Formatter]. It omits the secret for every verb.
func (d Direction) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "{record %d, closed %t}", d.Sequence, d.Closed)
}
