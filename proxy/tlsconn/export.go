package tlsconn

import (
	"bytes"
	"crypto/fips140"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// These errors explain why a connection cannot be exported. In both cases, the connection uses the
// record layer of crypto/tls.
var (
	// ErrFIPSMode means that this process runs in FIPS 140-3 mode.
	ErrFIPSMode = errors.New("FIPS mode requires the record layer of crypto/tls")
	// ErrUnknownKeys means that the keys could not be derived from the handshake. The gateway's TLS
	// configs do not cause this error with the current Go version. A later Go version could cause it
	// by adding a TLS 1.3 cipher suite, or by changing how crypto/tls exposes secrets.
	ErrUnknownKeys = errors.New("cannot derive the TLS keys from the handshake of crypto/tls")
)

// CheckExport returns nil if c can be exported. A connection that has failed can still be exported.
// The error is net.ErrClosed after Release, and otherwise ErrFIPSMode or ErrUnknownKeys.
func (c *Conn) CheckExport() error {
	switch _, usesStdlib := c.recordLayer.(*stdlibRecordLayer); {
	case c.isReleased:
		return net.ErrClosed
	case !usesStdlib:
		return nil
	case fips140.Enabled():
		return ErrFIPSMode
	default:
		return ErrUnknownKeys
	}
}

// Export returns the state of c and releases c, which can never write again. It does no I/O. If
// CheckExport fails, Export returns a State that Import rejects.
//
// A State must be imported at most once, because two writers would reuse nonces. The exporting process
// may import the State again only when it is certain that no other process has imported it.
func (c *Conn) Export() State {
	defer c.Release()
	if c.CheckExport() != nil {
		return State{}
	}
	s := State{
		In:                  exportCloseState(c.readErr, io.EOF),
		Out:                 exportCloseState(c.writeErr, errWriteClosed),
		Opened:              bytes.Clone(c.plaintext),
		Unopened:            bytes.Clone(c.in.Unread()),
		Unsent:              bytes.Clone(c.out.getUnsent()),
		HasCloseNotify:      c.hasReceivedCloseNotify,
		RequiresCloseNotify: c.requiresCloseNotify,
	}
	if l, hasKeys := c.recordLayer.(*aeadRecordLayer); hasKeys {
		l.exportTo(&s)
	}
	return s
}

func (l *aeadRecordLayer) exportTo(s *State) {
	s.Suite, s.IsClient = l.in.suite.id, l.isClient
	s.In.Secret, s.In.Sequence = bytes.Clone(l.in.getSecret()), l.in.sequence
	s.Out.Secret, s.Out.Sequence = bytes.Clone(l.out.getSecret()), l.out.sequence
	s.IdleRecords, s.PartialTicket = l.nonDataRecordCount, l.tickets.getPartialMessage()
	s.UpdateRead, s.UpdateOwed, s.UpdateAsked = l.keyUpdateBytesRead, l.mustSendKeyUpdate, l.hasRequestedKeyUpdate
}

// Import resumes an exported connection on t, which must use the exported connection's socket. Import
// does no I/O, and fails only if s.Validate fails.
//
// s may contain unread or unsent bytes, for which t reports no event. The caller must therefore call
// Flush and IsReadable before it waits.
//
// An imported client does not store the session tickets that it receives.
func Import(t transport.Transport, s State) (*Conn, error) {
	if err := s.Validate(); err != nil {
		return nil, fmt.Errorf("cannot import TLS state: %w", err)
	}
	c := newConn(t)
	if s.hasKeys() {
		c.recordLayer = importRecordLayer(c, s)
	}
	c.plaintext = bytes.Clone(s.Opened)
	if len(s.Unopened) > 0 {
		c.in.Preload(s.Unopened)
	}
	if len(s.Unsent) > 0 {
		c.out.appendRecords(s.Unsent)
	}
	c.readErr, c.writeErr = importCloseState(s.In, io.EOF), importCloseState(s.Out, errWriteClosed)
	c.hasReceivedCloseNotify, c.requiresCloseNotify = s.HasCloseNotify, s.RequiresCloseNotify
	return c, nil
}

func importRecordLayer(c *Conn, s State) *aeadRecordLayer {
	suite := findCipherSuite(s.Suite)
	l := &aeadRecordLayer{
		conn:                  c,
		in:                    newTrafficKeys(suite, s.In.Secret, s.In.Sequence),
		out:                   newTrafficKeys(suite, s.Out.Secret, s.Out.Sequence),
		isClient:              s.IsClient,
		nonDataRecordCount:    min(s.IdleRecords, maxNonDataRecords),
		keyUpdateBytesRead:    s.UpdateRead,
		mustSendKeyUpdate:     s.UpdateOwed,
		hasRequestedKeyUpdate: s.UpdateAsked,
	}
	if len(s.PartialTicket) > 0 {
		l.tickets = &ticketReceiver{partialMessage: bytes.Clone(s.PartialTicket)}
	}
	return l
}

// exportCloseState returns a Direction that records whether and how the direction has ended. It sets no keys.
// err is the direction's error, and equals closedErr after an orderly close.
func exportCloseState(err, closedErr error) Direction {
	if err == nil || errors.Is(err, closedErr) {
		return Direction{Closed: err != nil}
	}
	return Direction{Closed: true, Failure: &Failure{Message: err.Error(), IsUnexpectedEOF: errors.Is(err, io.ErrUnexpectedEOF)}}
}

// importCloseState is the inverse of exportCloseState.
func importCloseState(d Direction, closedErr error) error {
	switch {
	case d.Failure != nil:
		return d.Failure
	case d.Closed:
		return closedErr
	default:
		return nil
	}
}
