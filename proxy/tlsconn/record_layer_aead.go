package tlsconn

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// recordVersion is the version in the record headers of both TLS 1.2 and TLS 1.3.
const recordVersion = tls.VersionTLS12

// Content types (RFC 8446 §5.1).
const (
	typeChangeCipherSpec = 20
	typeAlert            = 21
	typeHandshake        = 22
	typeData             = 23
)

// Alerts (RFC 8446 §6, RFC 5246 §7.2).
const (
	levelWarning = 1
	levelFatal   = 2

	alertCloseNotify       tls.AlertError = 0
	alertUnexpectedMessage tls.AlertError = 10
	alertBadRecordMAC      tls.AlertError = 20
	alertRecordOverflow    tls.AlertError = 22
	alertHandshakeFailure  tls.AlertError = 40
	alertIllegalParameter  tls.AlertError = 47
	alertDecodeError       tls.AlertError = 50
	alertProtocolVersion   tls.AlertError = 70
	alertUserCanceled      tls.AlertError = 90
	alertNoRenegotiation   tls.AlertError = 100
)

const (
	// maxExpansion is the number of bytes by which the body of a TLS 1.3 record may exceed
	// maxPlaintextSize (RFC 8446 §5.2). The stricter limit on padding in §5.4 is not enforced, because
	// some Java clients exceed it (JDK-8221253).
	maxExpansion = 256
	// maxRecordsPerKey is the number of records after which a TLS 1.3 connection updates a key. It is
	// below the AES-GCM limit of 2^24.5 records (RFC 8446 §5.5).
	maxRecordsPerKey = 1 << 24
	// maxSequence is the sequence number at which a TLS 1.2 connection is ended. TLS 1.2 cannot update
	// its keys, and its sequence numbers must not wrap (RFC 5246 §6.1).
	maxSequence = math.MaxInt64
	// maxNonDataRecords limits how many records without application data the peer may send in a row.
	// Application data in either direction resets the count. The limit is needed because these records
	// use CPU while Read reports no activity to the caller.
	maxNonDataRecords = 32
)

var errSequenceExhausted = errors.New("the TLS 1.2 connection has used all of its sequence numbers")

// aeadRecordLayer is the record layer after the handshake, for both roles of TLS 1.3 and of TLS 1.2
// with an AEAD suite.
type aeadRecordLayer struct {
	conn    *Conn
	in, out trafficKeys
	tickets *ticketReceiver // nil except in a TLS 1.3 client that expects or is receiving a ticket

	isClient              bool
	nonDataRecordCount    uint8
	keyUpdateBytesRead    uint8 // bytes of keyUpdateHeader received so far in fragments
	mustSendKeyUpdate     bool  // the peer has requested a KeyUpdate
	hasRequestedKeyUpdate bool  // this side has requested a KeyUpdate, because the peer reached maxRecordsPerKey
}

func (l *aeadRecordLayer) isTLS12() bool { return l.in.suite.isTLS12 }

func (l *aeadRecordLayer) decryptRecord(dst, record []byte) ([]byte, error) {
	if err := l.checkHeader(record); err != nil {
		return nil, err
	}
	content, ok := l.in.open(dst, record)
	if !ok {
		return nil, l.failWithAlert(alertBadRecordMAC)
	}
	contentType := record[0]
	if !l.isTLS12() {
		if content = bytes.TrimRight(content, "\x00"); len(content) == 0 { // RFC 8446 §5.4: the record contains only padding
			return nil, l.failWithAlert(alertUnexpectedMessage)
		}
		contentType, content = content[len(content)-1], content[:len(content)-1]
	}
	switch {
	case len(content) > maxPlaintextSize:
		return nil, l.failWithAlert(alertRecordOverflow)
	case contentType != typeHandshake && l.hasPartialMessage(): // RFC 8446 §5.1: no other record may come between the fragments of a handshake message
		return nil, l.failWithAlert(alertUnexpectedMessage)
	case contentType != typeData || len(content) == 0:
		return nil, l.receiveNonDataRecord(contentType, content)
	case l.tickets != nil && l.tickets.isDone(l.in.sequence):
		l.tickets = nil
	}
	l.nonDataRecordCount = 0
	return content, nil
}

// checkHeader validates a record's header before the record is decrypted. If the header declares an
// oversized record, record contains only the header.
func (l *aeadRecordLayer) checkHeader(record []byte) error {
	maxBodySize := maxPlaintextSize + maxExpansion
	switch {
	case !l.isTLS12(): // RFC 8446 §5.1: the version is ignored
		if record[0] != typeData { // §5: any other outer type is invalid, including change_cipher_spec after Finished
			return l.failWithAlert(alertUnexpectedMessage)
		}
	case binary.BigEndian.Uint16(record[1:]) != recordVersion:
		return l.failWithAlert(alertProtocolVersion)
	case l.in.sequence >= maxSequence:
		return errSequenceExhausted
	default:
		maxBodySize = maxCiphertextSize
	}
	if parseBodySize(record) > maxBodySize {
		return l.failWithAlert(alertRecordOverflow)
	}
	return nil
}

func (l *aeadRecordLayer) receiveNonDataRecord(contentType byte, content []byte) error {
	switch {
	case contentType == typeData:
		return l.countNonDataRecord()
	case len(content) == 0: // RFC 8446 §5.4, RFC 5246 §6.2.1: only application data may be empty
		return l.failWithAlert(alertUnexpectedMessage)
	case contentType == typeAlert:
		return l.receiveAlert(content)
	case contentType == typeHandshake:
		return l.receiveHandshakeFragment(content)
	default:
		return l.failWithAlert(alertUnexpectedMessage)
	}
}

func (l *aeadRecordLayer) countNonDataRecord() error {
	if l.nonDataRecordCount++; l.nonDataRecordCount > maxNonDataRecords {
		return fmt.Errorf("more than %d consecutive TLS records without application data: %w", maxNonDataRecords, l.failWithAlert(alertUnexpectedMessage))
	}
	return nil
}

// receiveAlert returns nil for an alert that does not end the connection. In TLS 1.2, the connection
// continues after a warning (RFC 5246 §7.2.2). TLS 1.3 ignores the alert's level, and continues only
// after user_canceled (RFC 8446 §6).
func (l *aeadRecordLayer) receiveAlert(content []byte) error {
	// RFC 8446 §5.1 requires exactly one alert in a record. RFC 5246 does not, but crypto/tls and
	// OpenSSL require it for TLS 1.2 too.
	if len(content) != 2 {
		return l.failWithAlert(alertDecodeError)
	}
	switch level, alert := content[0], tls.AlertError(content[1]); {
	case alert == alertCloseNotify: // as in crypto/tls, this closes only one direction in TLS 1.2 too
		return io.EOF
	case l.isTLS12() && level == levelWarning, !l.isTLS12() && alert == alertUserCanceled:
		return l.countNonDataRecord()
	default:
		return fmt.Errorf("peer sent an alert: %w", alert)
	}
}

// failWithAlert queues a fatal alert, and returns the matching error.
func (l *aeadRecordLayer) failWithAlert(alert tls.AlertError) error {
	l.queueAlert(levelFatal, alert)
	return fmt.Errorf("received an invalid TLS record: %w", alert)
}

// queueAlert does nothing after writing has ended.
func (l *aeadRecordLayer) queueAlert(level byte, alert tls.AlertError) {
	if l.conn.writeErr == nil {
		l.queueRecord(typeAlert, []byte{level, byte(alert)}, nil)
	}
}

func (l *aeadRecordLayer) encryptRecord(first, second []byte) error {
	if l.mustSendKeyUpdate || max(l.in.sequence, l.out.sequence) >= maxRecordsPerKey {
		if !l.isTLS12() {
			l.sendDueKeyUpdates()
		} else if l.out.sequence >= maxSequence {
			return errSequenceExhausted
		}
	}
	l.queueRecord(typeData, first, second)
	l.nonDataRecordCount = 0
	return nil
}

func (l *aeadRecordLayer) sendCloseNotify() error {
	l.queueAlert(levelWarning, alertCloseNotify)
	return nil
}

// queueRecord encrypts a record in the send buffer.
func (l *aeadRecordLayer) queueRecord(contentType byte, first, second []byte) {
	l.out.encodeRecord(l.conn.out.extend(l.out.getRecordSize(len(first)+len(second))), contentType, first, second)
}
