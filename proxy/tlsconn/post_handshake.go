package tlsconn

import (
	"errors"
	"fmt"
)

// Handshake message types (RFC 5246 §7.4, RFC 8446 §4).
const (
	messageHelloRequest     = 0
	messageClientHello      = 1
	messageNewSessionTicket = 4
)

// messageHeaderSize is the size of a handshake message's type and length.
const messageHeaderSize = 4

// A KeyUpdate message is a fixed header (type and length) and one byte that specifies whether the
// receiver must also update its keys (RFC 8446 §4.6.3).
const (
	keyUpdateHeader    = "\x18\x00\x00\x01"
	updateNotRequested = 0
	updateRequested    = 1
)

var errRenegotiation = errors.New("the peer requested TLS renegotiation, which is not supported")

func (l *aeadRecordLayer) hasPartialMessage() bool {
	return l.keyUpdateBytesRead > 0 || len(l.tickets.getPartialMessage()) > 0
}

// receiveHandshakeFragment processes the content of a handshake record, which is not empty. TLS 1.3
// allows only KeyUpdate, and NewSessionTicket from a server. A CertificateRequest is unexpected, because
// crypto/tls does not offer post-handshake authentication (RFC 8446 §4.6.2).
func (l *aeadRecordLayer) receiveHandshakeFragment(fragment []byte) (err error) {
	if l.isTLS12() {
		return l.refuseRenegotiation(fragment[0])
	}
	for len(fragment) > 0 && err == nil {
		startsTicket := l.isClient && !l.hasPartialMessage() && fragment[0] == messageNewSessionTicket
		if !startsTicket && len(l.tickets.getPartialMessage()) == 0 {
			return l.receiveKeyUpdate(fragment)
		}
		fragment, err = l.receiveTicket(fragment)
	}
	return err
}

// refuseRenegotiation ends a TLS 1.2 connection whose peer asks to renegotiate, as crypto/tls does.
// Ignoring the request could cause a timeout instead of an error: a server that sends HelloRequest may
// withhold its response until it has a client certificate.
func (l *aeadRecordLayer) refuseRenegotiation(messageType byte) error {
	if l.isClient && messageType != messageHelloRequest || !l.isClient && messageType != messageClientHello {
		return l.failWithAlert(alertUnexpectedMessage)
	}
	// RFC 5246 §7.2.2: no_renegotiation is always a warning, and closing requires a fatal alert.
	l.queueAlert(levelWarning, alertNoRenegotiation)
	l.queueAlert(levelFatal, alertHandshakeFailure)
	return fmt.Errorf("%w: %w", errRenegotiation, alertHandshakeFailure)
}

// receiveTicket processes a fragment of a NewSessionTicket, and returns the bytes after that message.
// A whole ticket counts once toward maxNonDataRecords. Its fragments need no count, because
// maxTicketSize already limits their number.
func (l *aeadRecordLayer) receiveTicket(fragment []byte) (rest []byte, err error) {
	if l.tickets == nil {
		l.tickets = new(ticketReceiver)
	}
	rest, ok := l.tickets.addFragment(fragment)
	switch {
	case !ok:
		return nil, l.failWithAlert(alertDecodeError)
	case l.hasPartialMessage():
		return nil, nil
	default:
		return rest, l.countNonDataRecord()
	}
}

// receiveKeyUpdate processes a fragment of a KeyUpdate, and rejects any other message.
func (l *aeadRecordLayer) receiveKeyUpdate(fragment []byte) error {
	if err := l.countNonDataRecord(); err != nil {
		return err
	}
	for ; len(fragment) > 0 && int(l.keyUpdateBytesRead) < len(keyUpdateHeader); fragment = fragment[1:] {
		switch {
		case fragment[0] == keyUpdateHeader[l.keyUpdateBytesRead]:
			l.keyUpdateBytesRead++
		case l.keyUpdateBytesRead == 0:
			return l.failWithAlert(alertUnexpectedMessage)
		default:
			return l.failWithAlert(alertDecodeError)
		}
	}
	switch {
	case len(fragment) == 0:
		return nil
	case len(fragment) > 1: // RFC 8446 §5.1: keys change only at the end of a record
		return l.failWithAlert(alertUnexpectedMessage)
	case fragment[0] == updateRequested:
		l.mustSendKeyUpdate = true
	case fragment[0] != updateNotRequested:
		return l.failWithAlert(alertIllegalParameter)
	}
	l.in.update()
	l.keyUpdateBytesRead, l.hasRequestedKeyUpdate = 0, false
	return nil
}

// sendDueKeyUpdates runs before a data record is queued. The response to a peer's KeyUpdate is delayed
// until then, as RFC 8446 §4.6.3 allows. Several KeyUpdate requests therefore get one response, and
// reading never fills the send buffer.
func (l *aeadRecordLayer) sendDueKeyUpdates() {
	if l.mustSendKeyUpdate || l.out.sequence >= maxRecordsPerKey {
		l.sendKeyUpdate(updateNotRequested)
		l.mustSendKeyUpdate = false
	}
	if l.in.sequence >= maxRecordsPerKey && !l.hasRequestedKeyUpdate {
		l.sendKeyUpdate(updateRequested)
		l.hasRequestedKeyUpdate = true
	}
}

func (l *aeadRecordLayer) sendKeyUpdate(request byte) {
	l.queueRecord(typeHandshake, []byte(keyUpdateHeader), []byte{request})
	l.out.update()
}
