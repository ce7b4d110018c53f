package tlsconn

import (
	"crypto/cipher"
	"crypto/sha512"
	"encoding/binary"
)

// trafficKeys holds the key material and the sequence number of one direction.
type trafficKeys struct {
	suite    *cipherSuite
	sequence uint64      // the sequence number of the next record
	aead     cipher.AEAD // created on demand, because an AES cipher would be most of an idle connection's memory

	secret [sha512.Size384]byte
	key    [32]byte
	// iv is also the buffer for each record's nonce, and additionalData is a buffer for TLS 1.2. The
	// buffers are fields, because local variables would escape to the heap through cipher.AEAD.
	iv             [nonceSize]byte
	additionalData [13]byte

	isDerived bool // key and iv are set
}

// newTrafficKeys returns the keys of a secret that has s.secretSize bytes.
func newTrafficKeys(s *cipherSuite, secret []byte, sequence uint64) trafficKeys {
	k := trafficKeys{suite: s, sequence: sequence}
	copy(k.secret[:], secret)
	return k
}

func (k *trafficKeys) getSecret() []byte { return k.secret[:k.suite.secretSize] }

// update switches to the next TLS 1.3 traffic secret (RFC 8446 §7.2).
func (k *trafficKeys) update() {
	next := make([]byte, k.suite.secretSize)
	k.suite.expandLabel(next, k.getSecret(), "traffic upd")
	*k = newTrafficKeys(k.suite, next, 0)
}

// createAEAD sets aead. The keys are derived on first use, so that importing idle connections is fast.
func (k *trafficKeys) createAEAD() {
	key := k.key[:k.suite.keySize]
	switch {
	case k.isDerived:
	case k.suite.isTLS12: // the 4-byte IV of AES-GCM is followed by zeros
		copy(k.iv[:], k.getSecret()[copy(key, k.getSecret()):])
	default: // RFC 8446 §7.3
		k.suite.expandLabel(key, k.getSecret(), "key")
		k.suite.expandLabel(k.iv[:], k.getSecret(), "iv")
	}
	k.aead, k.isDerived = must(k.suite.newAEAD(key)), true
}

// xorIV XORs counter into iv, which gives the nonce for counter. A second call restores iv.
//
// The result is the nonce of RFC 8446 §5.3 and RFC 7905 §2. For TLS 1.2 AES-GCM, counter is the
// explicit part of the nonce (RFC 5288 §3).
func (k *trafficKeys) xorIV(counter uint64) {
	binary.BigEndian.PutUint64(k.iv[4:], binary.BigEndian.Uint64(k.iv[4:])^counter)
}

// buildAdditionalData returns the additional data of a record that has plaintextSize encrypted bytes
// (RFC 8446 §5.2, RFC 5246 §6.2.3.3).
func (k *trafficKeys) buildAdditionalData(record []byte, plaintextSize int) []byte {
	if !k.suite.isTLS12 {
		return record[:headerSize]
	}
	binary.BigEndian.PutUint64(k.additionalData[:], k.sequence)
	copy(k.additionalData[8:], record[:3]) // the content type and the version
	binary.BigEndian.PutUint16(k.additionalData[11:], uint16(plaintextSize))
	return k.additionalData[:]
}

// seal encrypts a record in place. The record has its header, space for any explicit nonce, the
// plaintext, and space for the tag.
func (k *trafficKeys) seal(record []byte) {
	if k.aead == nil {
		k.createAEAD()
	}
	plaintext := record[headerSize+k.suite.explicitNonceSize : len(record)-tagSize]
	if k.suite.explicitNonceSize > 0 { // the sequence number is the explicit nonce: it is unique, and crypto/tls also used it for Finished
		binary.BigEndian.PutUint64(record[headerSize:], k.sequence)
	}
	k.xorIV(k.sequence)
	k.aead.Seal(plaintext[:0], k.iv[:], plaintext, k.buildAdditionalData(record, len(plaintext)))
	k.xorIV(k.sequence)
	k.sequence++
}

// open decrypts a record into dst, or in place if dst is nil. ok is false if authentication fails.
func (k *trafficKeys) open(dst, record []byte) (plaintext []byte, ok bool) {
	if len(record) < headerSize+k.suite.explicitNonceSize+tagSize {
		return nil, false
	}
	if k.aead == nil {
		k.createAEAD()
	}
	ciphertext, counter := record[headerSize+k.suite.explicitNonceSize:], k.sequence
	if k.suite.explicitNonceSize > 0 { // the peer may choose any value
		counter = binary.BigEndian.Uint64(record[headerSize:])
	}
	if dst == nil {
		dst = ciphertext
	}
	k.xorIV(counter)
	plaintext, err := k.aead.Open(dst[:0], k.iv[:], ciphertext, k.buildAdditionalData(record, len(ciphertext)-tagSize))
	k.xorIV(counter)
	if err != nil {
		return nil, false
	}
	k.sequence++
	return plaintext, true
}

// getRecordSize returns the size of a record with contentSize bytes of content.
func (k *trafficKeys) getRecordSize(contentSize int) int {
	if k.suite.isTLS12 {
		return headerSize + k.suite.explicitNonceSize + contentSize + tagSize
	}
	return headerSize + contentSize + 1 + tagSize
}

// encodeRecord fills record, which must have getRecordSize bytes, with the encryption of first followed
// by second. The content is copied to record first, because the AEAD needs it in one slice.
func (k *trafficKeys) encodeRecord(record []byte, contentType byte, first, second []byte) {
	plaintext := record[headerSize+k.suite.explicitNonceSize : len(record)-tagSize]
	copy(plaintext[copy(plaintext, first):], second)
	record[0] = contentType
	if !k.suite.isTLS12 { // RFC 8446 §5.2: the real type follows the content
		record[0], plaintext[len(plaintext)-1] = typeData, contentType
	}
	binary.BigEndian.PutUint16(record[1:], recordVersion)
	binary.BigEndian.PutUint16(record[3:], uint16(len(record)-headerSize))
	k.seal(record)
}
