package tlsconn

import (
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

const (
	// maxTicketSize limits a NewSessionTicket message with its header. It is the limit of crypto/tls.
	maxTicketSize = messageHeaderSize + 1<<16
	// maxRecordsBeforeTicket is the number of received records after which a client stops waiting for
	// its first ticket. A server may send 0.5-RTT data before the ticket.
	maxRecordsBeforeTicket = 32
)

// ticketReceiver reassembles the NewSessionTicket messages that a TLS 1.3 client receives, and stores
// them in the session cache.
//
// Storing a ticket requires the resumption secret, which crypto/tls does not expose. Each message must
// therefore be passed to the tls.Conn of the handshake. The receiver encrypts the message again, with
// the key and sequence number that the tls.Conn expects next. These records never leave the process.
type ticketReceiver struct {
	partialMessage []byte

	// stdlib is nil if tickets are discarded. They are discarded after an import, and after isDone has
	// returned true.
	stdlib      *stdlibRecordLayer
	stdlibKeys  trafficKeys
	hasReceived bool
}

// getPartialMessage may be called on a nil receiver.
func (r *ticketReceiver) getPartialMessage() []byte {
	if r == nil {
		return nil
	}
	return r.partialMessage
}

// isDone reports whether the receiver can be freed when a data record arrives. Servers send their
// tickets together after the handshake, so no further ticket is expected after data. Freeing the
// receiver frees its tls.Conn, which uses more memory than the rest of the connection.
func (r *ticketReceiver) isDone(receivedRecordCount uint64) bool {
	return r.stdlib == nil || r.hasReceived || receivedRecordCount >= maxRecordsBeforeTicket
}

// addFragment consumes fragment up to the end of the current message. ok is false if the message is
// malformed or exceeds maxTicketSize.
func (r *ticketReceiver) addFragment(fragment []byte) (rest []byte, ok bool) {
	for {
		size := getMessageSize(r.partialMessage)
		switch missingSize := size - len(r.partialMessage); {
		case size > maxTicketSize:
			return nil, false
		case missingSize == 0:
			return fragment, r.finishMessage()
		case len(fragment) == 0:
			return nil, true
		default:
			n := min(missingSize, len(fragment))
			r.partialMessage, fragment = append(r.partialMessage, fragment[:n]...), fragment[n:]
		}
	}
}

// getMessageSize returns the size of the handshake message that begins with prefix, or
// messageHeaderSize if the header is incomplete.
func getMessageSize(prefix []byte) int {
	if len(prefix) < messageHeaderSize {
		return messageHeaderSize
	}
	return messageHeaderSize + (int(prefix[1])<<16 | int(prefix[2])<<8 | int(prefix[3]))
}

// finishMessage reports whether the completed message is well-formed (RFC 8446 §4.6.1).
func (r *ticketReceiver) finishMessage() bool {
	const lifetimeAndAgeAddSize = 8
	message := r.partialMessage
	r.partialMessage, r.hasReceived = nil, true
	var nonce, ticket, extensions cryptobyte.String
	s := cryptobyte.String(message[messageHeaderSize:])
	if !s.Skip(lifetimeAndAgeAddSize) || !s.ReadUint8LengthPrefixed(&nonce) || !s.ReadUint16LengthPrefixed(&ticket) ||
		!s.ReadUint16LengthPrefixed(&extensions) || !s.Empty() || ticket.Empty() {
		return false
	}
	if r.stdlib != nil {
		r.storeTicket(message)
	}
	return true
}

// storeTicket passes message to crypto/tls. If crypto/tls refuses it, the connection continues without
// storing further tickets.
func (r *ticketReceiver) storeTicket(message []byte) {
	for fragment := range slices.Chunk(message, maxPlaintextSize) {
		record := make([]byte, r.stdlibKeys.getRecordSize(len(fragment)))
		r.stdlibKeys.encodeRecord(record, typeHandshake, fragment, nil)
		r.stdlib.record = append(r.stdlib.record, record...)
	}
	if _, err := r.stdlib.readPendingRecords(make([]byte, 1)); err != nil {
		r.stdlib = nil
	}
}
