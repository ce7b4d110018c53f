package tlsconn

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"hash"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"
)

const (
	nonceSize = 12
	// gcmExplicitNonceSize is the number of nonce bytes that each TLS 1.2 AES-GCM record carries (RFC
	// 5288 §3). ChaCha20-Poly1305 records carry no nonce bytes (RFC 7905 §2).
	gcmExplicitNonceSize = 8
)

// cipherSuite is a cipher suite that aeadRecordLayer supports.
type cipherSuite struct {
	id                uint16
	isTLS12           bool
	newHash           func() hash.Hash
	newAEAD           func(key []byte) (cipher.AEAD, error)
	keySize           int
	explicitNonceSize int
	// secretSize is the size of one direction's secret. In TLS 1.3 that is a traffic secret. In TLS 1.2
	// it is the write key followed by the write IV.
	secretSize int
}

var cipherSuites = []cipherSuite{
	newTLS13Suite(tls.TLS_AES_128_GCM_SHA256, sha256.New, newGCM, 16),
	newTLS13Suite(tls.TLS_AES_256_GCM_SHA384, sha512.New384, newGCM, 32),
	newTLS13Suite(tls.TLS_CHACHA20_POLY1305_SHA256, sha256.New, chacha20poly1305.New, 32),
	newTLS12Suite(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, sha256.New, newGCM, 16, gcmExplicitNonceSize),
	newTLS12Suite(tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, sha256.New, newGCM, 16, gcmExplicitNonceSize),
	newTLS12Suite(tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, sha512.New384, newGCM, 32, gcmExplicitNonceSize),
	newTLS12Suite(tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, sha512.New384, newGCM, 32, gcmExplicitNonceSize),
	newTLS12Suite(tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, sha256.New, chacha20poly1305.New, 32, 0),
	newTLS12Suite(tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, sha256.New, chacha20poly1305.New, 32, 0),
}

func newTLS13Suite(id uint16, newHash func() hash.Hash, newAEAD func([]byte) (cipher.AEAD, error), keySize int) cipherSuite {
	return cipherSuite{id: id, newHash: newHash, newAEAD: newAEAD, keySize: keySize, secretSize: newHash().Size()}
}

func newTLS12Suite(id uint16, newHash func() hash.Hash, newAEAD func([]byte) (cipher.AEAD, error), keySize, explicitNonceSize int) cipherSuite {
	return cipherSuite{
		id: id, isTLS12: true, newHash: newHash, newAEAD: newAEAD, keySize: keySize,
		explicitNonceSize: explicitNonceSize, secretSize: keySize + nonceSize - explicitNonceSize,
	}
}

// findCipherSuite returns nil if id is not in cipherSuites.
func findCipherSuite(id uint16) *cipherSuite {
	for i := range cipherSuites {
		if cipherSuites[i].id == id {
			return &cipherSuites[i]
		}
	}
	return nil
}

func newGCM(key []byte) (cipher.AEAD, error) { return cipher.NewGCM(must(aes.NewCipher(key))) }

// expandLabel fills dst by HKDF-Expand-Label with an empty context (RFC 8446 §7.1).
func (s *cipherSuite) expandLabel(dst, secret []byte, label string) {
	label = "tls13 " + label
	info := string([]byte{0, byte(len(dst)), byte(len(label))}) + label + "\x00"
	copy(dst, must(hkdf.Expand(s.newHash, secret, info, len(dst))))
}

// expandMasterSecret returns the secrets of both directions of a TLS 1.2 connection. The key block of
// an AEAD suite has no MAC keys, so it consists of two write keys and two write IVs (RFC 5246 §6.3).
func (s *cipherSuite) expandMasterSecret(masterSecret, clientRandom, serverRandom []byte) (clientSecret, serverSecret []byte) {
	block := s.computePRF(masterSecret, slices.Concat([]byte("key expansion"), serverRandom, clientRandom), 2*s.secretSize)
	keys, ivs := block[:2*s.keySize], block[2*s.keySize:]
	return slices.Concat(keys[:s.keySize], ivs[:len(ivs)/2]), slices.Concat(keys[s.keySize:], ivs[len(ivs)/2:])
}

// computePRF returns size bytes of P_hash (RFC 5246 §5). seed begins with the label.
func (s *cipherSuite) computePRF(secret, seed []byte, size int) []byte {
	mac := hmac.New(s.newHash, secret)
	var output []byte
	for a := seed; len(output) < size; mac.Reset() {
		mac.Write(a)
		a = mac.Sum(nil)
		mac.Reset()
		mac.Write(a)
		mac.Write(seed)
		output = mac.Sum(output)
	}
	return output[:size]
}

// must panics on an error. It wraps calls that fail only for a wrong size, and the sizes in
// cipherSuites are correct.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
