package tlsconn

// These constants locate the random value in a ClientHello or ServerHello. It follows the message
// header and the version (RFC 5246 §7.4.1).
const (
	randomOffset = messageHeaderSize + 2
	randomSize   = 32
)

// recordScanner reads one direction of a TLS 1.2 handshake, to find the hello's random value and to
// count the encrypted records. A peer may split its hello and its Finished message into any number of
// records, and may send warning alerts between them.
type recordScanner struct {
	header        [headerSize]byte
	headerBytes   int // the number of bytes in header, while it is incomplete
	bodyBytesLeft int

	helloPrefix [randomOffset + randomSize]byte
	helloBytes  int // the number of bytes in helloPrefix

	hasChangedCipher     bool
	encryptedRecordCount uint64 // the records after ChangeCipherSpec
}

// scan processes the next bytes of the stream.
func (s *recordScanner) scan(p []byte) {
	for len(p) > 0 {
		if s.bodyBytesLeft == 0 {
			p = s.scanHeader(p)
			continue
		}
		n := min(len(p), s.bodyBytesLeft)
		if s.header[0] == typeHandshake {
			s.helloBytes += copy(s.helloPrefix[s.helloBytes:], p[:n])
		}
		p, s.bodyBytesLeft = p[n:], s.bodyBytesLeft-n
	}
}

func (s *recordScanner) scanHeader(p []byte) (rest []byte) {
	n := copy(s.header[s.headerBytes:], p)
	if s.headerBytes += n; s.headerBytes == headerSize {
		s.headerBytes, s.bodyBytesLeft = 0, parseBodySize(s.header[:])
		if s.hasChangedCipher {
			s.encryptedRecordCount++
		}
		s.hasChangedCipher = s.hasChangedCipher || s.header[0] == typeChangeCipherSpec
	}
	return p[n:]
}

func (s *recordScanner) getRandom() []byte { return s.helloPrefix[randomOffset:] }
