package tlsconn

import (
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"io"

	"golang.org/x/crypto/cryptobyte"

	"github.com/ebbgate/ebbgate/proxy/transport"
)

// handshakeCapture collects the values that aeadRecordLayer needs from a handshake: the secrets, the
// sequence numbers, and the client and server randoms. crypto/tls exposes the secrets only through its
// key log and its sessions. It does not expose the other values, so they are read from the handshake's
// records.
type handshakeCapture struct {
	clientSecret, serverSecret []byte            // logged by TLS 1.3
	masterSecret               []byte            // logged by TLS 1.2, but not by a resumed handshake
	offeredSession             *tls.SessionState // the session that the handshake may resume

	received    recordScanner
	sentRecords *transport.Buffer
}

// wrapServerConfig returns a copy of cfg that reports the secrets to h.
func (h *handshakeCapture) wrapServerConfig(cfg *tls.Config) *tls.Config {
	wrapped := h.wrapKeyLog(cfg)
	unwrapSession := cfg.UnwrapSession
	if unwrapSession == nil {
		unwrapSession = wrapped.DecryptTicket
	}
	wrapped.UnwrapSession = func(ticket []byte, state tls.ConnectionState) (_ *tls.SessionState, err error) {
		h.offeredSession, err = unwrapSession(ticket, state)
		return h.offeredSession, err
	}
	if cfg.GetConfigForClient != nil {
		wrapped.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			clientConfig, err := cfg.GetConfigForClient(hello)
			if clientConfig == nil || err != nil {
				return nil, err
			}
			// UnwrapSession is not set, because DecryptTicket would ignore the ticket keys that
			// clientConfig inherits from cfg.
			return h.wrapKeyLog(clientConfig), nil
		}
	}
	return wrapped
}

// wrapClientConfig returns a copy of cfg that reports the secrets to h.
func (h *handshakeCapture) wrapClientConfig(cfg *tls.Config) *tls.Config {
	wrapped := h.wrapKeyLog(cfg)
	if cfg.ClientSessionCache != nil {
		wrapped.ClientSessionCache = capturingSessionCache{cfg.ClientSessionCache, h}
	}
	return wrapped
}

func (h *handshakeCapture) wrapKeyLog(cfg *tls.Config) *tls.Config {
	wrapped := cfg.Clone()
	wrapped.KeyLogWriter = h
	if cfg.KeyLogWriter != nil {
		wrapped.KeyLogWriter = io.MultiWriter(h, cfg.KeyLogWriter)
	}
	return wrapped
}

// capturingSessionCache reports the session that a client offers.
type capturingSessionCache struct {
	tls.ClientSessionCache
	capture *handshakeCapture
}

func (c capturingSessionCache) Get(key string) (*tls.ClientSessionState, bool) {
	session, ok := c.ClientSessionCache.Get(key)
	_, c.capture.offeredSession, _ = session.ResumptionState() // an error leaves the master secret unknown
	return session, ok
}

// Write parses one line of the key log, which has a label, the client random and a secret.
func (h *handshakeCapture) Write(line []byte) (n int, err error) {
	label, _, _ := bytes.Cut(line, []byte(" "))
	_, secret, _ := bytes.CutLast(bytes.TrimSpace(line), []byte(" "))
	switch string(label) {
	case "CLIENT_TRAFFIC_SECRET_0":
		h.clientSecret, err = hex.AppendDecode(nil, secret)
	case "SERVER_TRAFFIC_SECRET_0":
		h.serverSecret, err = hex.AppendDecode(nil, secret)
	case "CLIENT_RANDOM":
		h.masterSecret, err = hex.AppendDecode(nil, secret)
	}
	return len(line), err
}

// newRecordLayer returns a record layer that continues from the end of the handshake. It returns nil
// if the suite is not supported or the keys are unknown.
//
// crypto/tls may already have sent records with the send key: the Finished record in TLS 1.2, and the
// server's session tickets in TLS 1.3. The send sequence number must start after those records, or a
// nonce would be reused. newRecordLayer counts them by trying to decrypt each sent record with the
// send key.
func (h *handshakeCapture) newRecordLayer(c *Conn, suiteID uint16, isClient bool) *aeadRecordLayer {
	suite := findCipherSuite(suiteID)
	if suite == nil {
		return nil
	}
	inSecret, outSecret := h.clientSecret, h.serverSecret
	var inSequence uint64 // a TLS 1.3 handshake reads no record that uses the traffic key
	if suite.isTLS12 {
		inSecret, outSecret = h.deriveTLS12Secrets(suite, isClient)
		inSequence = h.received.encryptedRecordCount
	}
	if isClient {
		inSecret, outSecret = outSecret, inSecret
	}
	if len(inSecret) != suite.secretSize || len(outSecret) != suite.secretSize {
		return nil
	}
	l := &aeadRecordLayer{conn: c, isClient: isClient, in: newTrafficKeys(suite, inSecret, inSequence), out: newTrafficKeys(suite, outSecret, 0)}
	for sent := h.sentRecords.Bytes(); len(sent) > 0; {
		record := sent[:headerSize+parseBodySize(sent)]
		sent = sent[len(record):]
		l.out.open(nil, record) // increments l.out.sequence if the record decrypts
	}
	if suite.isTLS12 && l.out.sequence == 0 { // the keys do not decrypt Finished, so they are wrong
		return nil
	}
	return l
}

func (h *handshakeCapture) deriveTLS12Secrets(suite *cipherSuite, isClient bool) (clientSecret, serverSecret []byte) {
	var sent recordScanner
	sent.scan(h.sentRecords.Bytes())
	clientRandom, serverRandom := h.received.getRandom(), sent.getRandom()
	if isClient {
		clientRandom, serverRandom = serverRandom, clientRandom
	}
	masterSecret := h.masterSecret
	if masterSecret == nil && h.offeredSession != nil {
		masterSecret = extractMasterSecret(h.offeredSession)
	}
	return suite.expandMasterSecret(masterSecret, clientRandom, serverRandom)
}

// extractMasterSecret reads the master secret from the encoding of session, or returns nil. A later Go
// version may change that encoding, so the result may be wrong. newRecordLayer uses the derived keys
// only if they decrypt the Finished message that crypto/tls has sent.
//
// Storing the secret in session.Extra would not be enough, because tickets from older ebbgate versions
// do not have it there.
func extractMasterSecret(session *tls.SessionState) []byte {
	const secretOffset = 2 + 1 + 2 + 8 // the version, the role, the cipher suite and the creation time
	encoded, err := session.Bytes()
	var secret cryptobyte.String
	if s := cryptobyte.String(encoded); err != nil || !s.Skip(secretOffset) || !s.ReadUint8LengthPrefixed(&secret) {
		return nil
	}
	return secret
}

func (h *handshakeCapture) release() {
	h.sentRecords.Release()
	*h = handshakeCapture{}
}
