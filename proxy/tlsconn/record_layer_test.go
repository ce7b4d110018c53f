package tlsconn

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func decodeHex(s string) []byte { return must(hex.DecodeString(s)) }

// newRFC8448State returns the state of the server in RFC 8448 §3 after it has sent its ticket.
func newRFC8448State() State {
	return State{
		Suite: tls.TLS_AES_128_GCM_SHA256,
		In:    Direction{Secret: decodeHex("9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5")},
		Out:   Direction{Secret: decodeHex("a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643"), Sequence: 1},
	}
}

func TestRecordLayer_RFC8448Vectors(t *testing.T) {
	const (
		fromClient = "1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b46b395bd54a9a20441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4" +
			"1703030013c9872760655666b74d7ff1153efd6db6d0b0e3"
		fromServer = "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d90e6dffc602dcb501a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d" +
			"1703030013b58fd67166ebf599d24720cfbe7efa7a8864a9"
	)
	payload := make([]byte, 50)
	for i := range payload {
		payload[i] = byte(i)
	}
	localPipe, peer := newPipes()
	c := must(Import(localPipe, newRFC8448State()))
	localPipe.incoming.Write(decodeHex(fromClient))
	expectRead(t, c, string(payload))
	if err := getReadError(c); err != io.EOF {
		t.Errorf("after close_notify: %v", err)
	}
	must(c.Write(payload[:20], payload[20:]))
	expect.NoError(t, c.CloseWrite())
	if actual := hex.EncodeToString(peer.incoming.Bytes()); actual != fromServer {
		t.Errorf("sent %s, expected %s", actual, fromServer)
	}
}

// importPair returns a pair with aeadRecordLayer at both ends, so that a test can make either end send
// any record. p.server is imported from s, even if s.IsClient is set. p.client has the opposite role.
func importPair(s State) *connPair {
	p := newConnPair()
	p.server = must(Import(p.serverPipe, s))
	s.In, s.Out, s.IsClient = s.Out, s.In, !s.IsClient
	p.client = must(Import(p.clientPipe, s))
	return p
}

func getRecordLayer(c *Conn) *aeadRecordLayer { return c.recordLayer.(*aeadRecordLayer) }

// sendInnerPlaintext sends a record with the given TLSInnerPlaintext: content, type and padding. TLS 1.2
// has no padding, so the last byte is the type.
func sendInnerPlaintext(c *Conn, inner string) {
	keys, outerType := &getRecordLayer(c).out, byte(typeData)
	if keys.suite.isTLS12 && inner != "" {
		inner, outerType = inner[:len(inner)-1], inner[len(inner)-1]
	}
	record := formatRecord(outerType, strings.Repeat("\x00", keys.suite.explicitNonceSize)+inner+strings.Repeat("\x00", tagSize))
	keys.seal(record)
	must(c.transport.Write(record, nil))
}

// These are the special steps of a runScript script. Any other step is sent as a TLSInnerPlaintext.
const (
	stepRekey = "(rekey)"
	stepRaw   = "(raw)" // a prefix; the rest of the step is sent unencrypted
)

const (
	keyUpdateRequest = keyUpdateHeader + "\x01\x16"
	closeNotifyAlert = "\x01\x00\x15"
	ticketMessage    = "\x04\x00\x00\x0f" + "\x00\x00\x00\x3c" + "\x00\x00\x00\x00" + "\x01n" + "\x00\x01t" + "\x00\x00"
)

func runScript(c *Conn, script []string) {
	for _, step := range script {
		if unsealed, ok := strings.CutPrefix(step, stepRaw); ok {
			_, _ = c.transport.Write([]byte(unsealed), nil) // fails only for an empty write
		} else if step == stepRekey {
			getRecordLayer(c).out.update()
		} else {
			sendInnerPlaintext(c, step)
		}
	}
}

// readAll reads size bytes at a time, until the first error or until c is not readable.
func readAll(c *Conn, size int) (string, error) {
	var all []byte
	for buf := make([]byte, size); c.IsReadable(); {
		n, err := c.Read(buf)
		all = append(all, buf[:n]...)
		if err != nil && err != transport.ErrWouldBlock {
			return string(all), err
		}
	}
	return string(all), nil
}

// receivers is a set of combinations of version and role.
type receivers uint8

const (
	server13 receivers = 1 << iota
	client13
	server12
	client12

	tls13        = server13 | client13
	tls12        = server12 | client12
	allReceivers = tls13 | tls12
)

// newReceiverState returns the state of a connection with that suite and role, and the matching bit.
func newReceiverState(suite *cipherSuite, isClient bool) (State, receivers) {
	s, receiver := newState(suite.id), server13
	if suite.isTLS12 {
		receiver = server12
	}
	if s.IsClient = isClient; isClient {
		receiver <<= 1
	}
	return s, receiver
}

var (
	maxPlaintext = strings.Repeat("x", maxPlaintextSize)
	recordCases  = map[string]struct {
		receivers receivers
		script    []string
		expected  string
		err       error // the expected read error; if it is an alert, the receiver must also send that alert
	}{
		"padding":                 {tls13, []string{"a\x00\x17\x00\x00\x00", "b\x17"}, "a\x00b", nil},
		"trailing zeros":          {allReceivers, []string{"a\x00\x00\x17"}, "a\x00\x00", nil},
		"largest record":          {allReceivers, []string{maxPlaintext + "\x17"}, maxPlaintext, nil},
		"largest padding":         {tls13, []string{"a\x17" + strings.Repeat("\x00", maxPlaintextSize-1)}, "a", nil},
		"Java's padding":          {tls13, []string{maxPlaintext + "\x17" + strings.Repeat("\x00", 16)}, maxPlaintext, nil},
		"a few empty records":     {allReceivers, append(slices.Repeat([]string{"\x17"}, maxNonDataRecords), "a\x17", "\x17", "b\x17"), "ab", nil},
		"KeyUpdate":               {tls13, []string{"a\x17", keyUpdateRequest, stepRekey, "b\x17"}, "ab", nil},
		"KeyUpdate in fragments":  {tls13, []string{"\x18\x16", "\x00\x00\x01\x16", "\x00\x16", stepRekey, "a\x17"}, "a", nil},
		"user_canceled":           {allReceivers, []string{"\x01\x5a\x15", "a\x17", closeNotifyAlert}, "a", io.EOF},
		"warning":                 {tls12, []string{"\x01\x70\x15", "a\x17"}, "a", nil},
		"data after close_notify": {allReceivers, []string{"a\x17", closeNotifyAlert, "b\x17"}, "a", io.EOF},
		"ticket":                  {client13, []string{"a\x17", ticketMessage + "\x16", "b\x17"}, "ab", nil},
		"tickets across records":  {client13, []string{ticketMessage + ticketMessage[:2] + "\x16", ticketMessage[2:9] + "\x16", ticketMessage[9:] + "\x16", "a\x17"}, "a", nil},
		"ticket and KeyUpdate":    {client13, []string{ticketMessage + keyUpdateRequest, stepRekey, "a\x17"}, "a", nil},

		"too much content":             {allReceivers, []string{maxPlaintext + "x\x17"}, "", alertRecordOverflow},
		"too much padding":             {tls13, []string{maxPlaintext + "\x17" + strings.Repeat("\x00", maxExpansion-tagSize)}, "", alertRecordOverflow},
		"header of a huge record":      {allReceivers, []string{"a\x17", stepRaw + "\x17\x03\x03\x48\x01"}, "a", alertRecordOverflow},
		"wrong key":                    {allReceivers, []string{"a\x17", stepRekey, "b\x17"}, "a", alertBadRecordMAC},
		"old key after KeyUpdate":      {tls13, []string{keyUpdateRequest, "a\x17"}, "", alertBadRecordMAC},
		"empty body":                   {allReceivers, []string{stepRaw + "\x17\x03\x03\x00\x00"}, "", alertBadRecordMAC},
		"shorter than nonce and tag":   {allReceivers, []string{stepRaw + "\x17\x03\x03\x00\x17" + maxPlaintext[:0x17]}, "", alertBadRecordMAC},
		"other version":                {tls12, []string{stepRaw + "\x17\x03\x01\x00\x00"}, "", alertProtocolVersion},
		"unencrypted close_notify":     {tls13, []string{stepRaw + "\x15\x03\x03\x00\x02\x01\x00"}, "", alertUnexpectedMessage},
		"unauthenticated alert":        {tls12, []string{stepRaw + "\x15\x03\x03\x00\x02\x01\x00"}, "", alertBadRecordMAC},
		"change_cipher_spec":           {tls13, []string{stepRaw + "\x14\x03\x03\x00\x01\x01"}, "", alertUnexpectedMessage},
		"unexpected type":              {allReceivers, []string{"\x01\x18"}, "", alertUnexpectedMessage},
		"encrypted change_cipher_spec": {allReceivers, []string{"\x01\x14"}, "", alertUnexpectedMessage},
		"no type":                      {allReceivers, []string{"\x00\x00"}, "", alertUnexpectedMessage},
		"empty alert":                  {allReceivers, []string{"\x15"}, "", alertUnexpectedMessage},
		"empty handshake":              {allReceivers, []string{"\x16"}, "", alertUnexpectedMessage},
		"two alerts in one record":     {allReceivers, []string{"\x01\x00" + closeNotifyAlert}, "", alertDecodeError},
		"unexpected ticket":            {server13 | tls12, []string{ticketMessage + "\x16"}, "", alertUnexpectedMessage},
		"truncated ticket":             {client13, []string{"\x04\x00\x00\x01\x00\x16"}, "", alertDecodeError},
		"oversized ticket":             {client13, []string{"\x04\x01\x00\x01\x16"}, "", alertDecodeError},
		"data inside a ticket":         {client13, []string{ticketMessage[:5] + "\x16", "a\x17"}, "", alertUnexpectedMessage},
		"ticket after KeyUpdate":       {client13, []string{keyUpdateHeader + "\x00" + ticketMessage + "\x16"}, "", alertUnexpectedMessage},
		"CertificateRequest":           {allReceivers, []string{"\x0d\x00\x00\x03\x00\x00\x00\x16"}, "", alertUnexpectedMessage},
		"HelloRequest":                 {client12, []string{"a\x17", "\x00\x00\x00\x00\x16"}, "a", alertHandshakeFailure},
		"unexpected HelloRequest":      {server12 | tls13, []string{"\x00\x00\x00\x00\x16"}, "", alertUnexpectedMessage},
		"ClientHello":                  {server12, []string{"\x01\x00\x00\x00\x16"}, "", alertHandshakeFailure},
		"unexpected ClientHello":       {client12 | tls13, []string{"\x01\x00\x00\x00\x16"}, "", alertUnexpectedMessage},
		"unexpected KeyUpdate":         {tls12, []string{keyUpdateRequest}, "", alertUnexpectedMessage},
		"long KeyUpdate":               {tls13, []string{"\x18\x00\x00\x02\x00\x00\x16"}, "", alertDecodeError},
		"unknown request_update":       {tls13, []string{keyUpdateHeader + "\x02\x16"}, "", alertIllegalParameter},
		"two KeyUpdates in a record":   {tls13, []string{keyUpdateHeader + "\x00" + keyUpdateRequest}, "", alertUnexpectedMessage},
		"data inside a KeyUpdate":      {tls13, []string{"\x18\x16", "a\x17"}, "", alertUnexpectedMessage},
		"flood of empty records":       {allReceivers, slices.Repeat([]string{"\x17"}, maxNonDataRecords+1), "", alertUnexpectedMessage},
		"flood of KeyUpdates":          {tls13, slices.Repeat([]string{keyUpdateRequest, stepRekey}, maxNonDataRecords+1), "", alertUnexpectedMessage},
		"flood of warnings":            {allReceivers, slices.Repeat([]string{"\x01\x5a\x15"}, maxNonDataRecords+1), "", alertUnexpectedMessage},
		"flood of tickets":             {client13, []string{strings.Repeat(ticketMessage, maxNonDataRecords+1) + "\x16"}, "", alertUnexpectedMessage},
	}
)

func TestRecordLayer_ReceivedRecords(t *testing.T) {
	forEachSuite(t, func(t *testing.T, suite *cipherSuite) {
		forEachRole(t, func(t *testing.T, isClient bool) {
			state, receiver := newReceiverState(suite, isClient)
			for name, tc := range recordCases {
				if tc.receivers&receiver != 0 {
					t.Run(name, func(t *testing.T) { expectScriptResult(t, state, tc.script, tc.expected, tc.err) })
				}
			}
		})
	})
}

// expectScriptResult sends script to a connection with that state, with several transfer and read sizes.
func expectScriptResult(t *testing.T, state State, script []string, expected string, expectedErr error) {
	for _, sizes := range [][2]int{{transport.LargeBufferSize, transport.LargeBufferSize}, {1, transport.LargeBufferSize}, {transport.LargeBufferSize, 1}} {
		p := importPair(state)
		receiver, sender := p.server, p.client
		runScript(sender, script)
		p.serverPipe.getMaxTransferSize = newSizeLimit(sizes[0])
		actual, err := readAll(receiver, sizes[1])
		if actual != expected || !errors.Is(err, expectedErr) {
			t.Fatalf("read %.20q, %v; expected %.20q, %v", actual, err, expected, expectedErr)
		}
		p.serverPipe.getMaxTransferSize = getUnlimitedSize
		_, writeErr := receiver.Write([]byte("reply"), nil)
		if _, isFatal := errors.AsType[tls.AlertError](expectedErr); !isFatal {
			expectRead(t, sender, "reply")
		} else if senderErr := getReadError(sender); !errors.Is(senderErr, expectedErr) || writeErr == nil {
			t.Fatalf("sender's read error is %v and receiver's write error is %v, expected %v", senderErr, writeErr, expectedErr)
		}
	}
}

// crypto/tls must give the results that recordCases expects, although it may send a different alert.
// stdlibDifferences lists the exceptions.
func TestRecordCases_AgreeWithStdlib(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		forEachRole(t, func(t *testing.T, isClient bool) {
			server, client := newConfigs(version)
			for name, tc := range recordCases {
				p := newPairWithRole(!isClient).connect(t, server, client)
				p.expectRoundTrip(t)
				receiver, sender := p.selectEnds(isClient)
				_, receiverBit := newReceiverState(findCipherSuite(p.state.CipherSuite), isClient)
				if _, differs := stdlibDifferences[name]; tc.receivers&receiverBit == 0 || differs {
					continue
				}
				runScript(sender, tc.script)
				actual, err := readAll(receiver, transport.LargeBufferSize)
				if actual != tc.expected || (err == nil) != (tc.err == nil) || (err == io.EOF) != (tc.err == io.EOF) {
					t.Errorf("%s: read %.20q, %v; expected %.20q, %v", name, actual, err, tc.expected, tc.err)
				}
			}
		})
	})
}

// stdlibDifferences has the reason for each of the recordCases in which crypto/tls behaves differently.
var stdlibDifferences = map[string]string{
	"a few empty records":          "crypto/tls allows only 16",
	"Java's padding":               "crypto/tls enforces the limit of RFC 8446 §5.4",
	"change_cipher_spec":           "crypto/tls ignores it in TLS 1.3 even after the handshake",
	"encrypted change_cipher_spec": "crypto/tls ignores it in TLS 1.3",
}

func TestRecordLayer_RejectsReplayedAndModifiedRecords(t *testing.T) {
	forEachSuite(t, func(t *testing.T, suite *cipherSuite) {
		sender := importPair(newState(suite.id))
		expectWrite(t, sender.client, "a")
		record := sender.serverPipe.incoming.Bytes()
		expectScriptResult(t, newState(suite.id), []string{stepRaw + string(record), stepRaw + string(record)}, "a", alertBadRecordMAC)
		for i := range record {
			p, modified := importPair(newState(suite.id)), bytes.Clone(record)
			modified[i] ^= 1
			p.serverPipe.incoming.Write(modified)
			p.serverPipe.isPeerClosed = true
			if actual, err := readAll(p.server, 100); actual != "" || err == nil || err == io.EOF {
				t.Errorf("with byte %d modified: read %q, %v; expected an error", i, actual, err)
			}
		}
	})
}

func TestRecordLayer_ExplicitNonceIsSequenceNumberAcrossExports(t *testing.T) {
	forEachRole(t, func(t *testing.T, isClient bool) {
		server, client := newSuiteConfigs(findCipherSuite(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256))
		local, peer := newPairWithRole(isClient).connect(t, server, client).selectEnds(isClient)
		for sequence := uint64(1); sequence < 4; sequence++ { // Finished has used 0
			exportAndImport(local)
			expectWrite(t, local, "a")
			expect.Equal(t, "explicit nonce", binary.BigEndian.Uint64(peer.transport.(*pipe).incoming.Bytes()[headerSize:]), sequence)
			expectRead(t, peer, "a")
		}
	})
}

func TestRecordLayer_TLS12ContinuesUntilSequenceIsExhausted(t *testing.T) {
	s := newState(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256)
	s.In.Sequence, s.Out.Sequence = maxRecordsPerKey, maxSequence-1
	p := importPair(s)
	p.expectRoundTrip(t)
	exportAndImport(p.server)
	_, err := p.server.Write([]byte("a"), nil)
	expect.ErrorIs(t, err, errSequenceExhausted)
	expect.False(t, "a record was sent", p.clientPipe.IsReadable())
	sendInnerPlaintext(p.server, "a\x17")
	expect.ErrorIs(t, getReadError(p.client), errSequenceExhausted)
}

func TestRecordLayer_ErrorAlertClosesBothDirections(t *testing.T) {
	p := importPair(newRFC8448State())
	p.serverPipe.getMaxTransferSize = newSizeLimit(0)
	expectWrite(t, p.server, "stuck")
	p.serverPipe.getMaxTransferSize = getUnlimitedSize
	sendInnerPlaintext(p.client, "\x01\xfe\x15") // an unknown alert at warning level
	readErr := getReadError(p.server)
	_, writeErr := p.server.Write([]byte("a"), nil)
	for _, err := range []error{readErr, writeErr, p.server.Flush(), p.server.CloseWrite()} {
		if !errors.Is(err, tls.AlertError(0xfe)) {
			t.Errorf("error is %v, expected alert 0xfe", err)
		}
	}
	if p.clientPipe.IsReadable() || p.server.PeerState() != transport.PeerClosed {
		t.Error("the connection is still usable after a fatal alert")
	}
}

func TestRecordLayer_SendsNothingAfterCloseNotify(t *testing.T) {
	p := importPair(newRFC8448State())
	expect.NoError(t, p.server.CloseWrite())
	sentBytes := p.clientPipe.incoming.Len()
	runScript(p.client, []string{keyUpdateRequest, stepRekey, "a\x17", "\x00"})
	if actual, err := readAll(p.server, 10); actual != "a" || !errors.Is(err, alertUnexpectedMessage) {
		t.Errorf("read %q, %v", actual, err)
	}
	if p.clientPipe.incoming.Len() != sentBytes {
		t.Error("the server wrote after close_notify")
	}
}

func TestKeyUpdate_CoalescesRequests(t *testing.T) {
	p := importPair(newRFC8448State())
	expected := newTrafficKeys(&cipherSuites[0], newRFC8448State().Out.Secret, 0)
	for range 3 { // the total exceeds maxNonDataRecords, because sending data also resets the count
		runScript(p.client, slices.Repeat([]string{keyUpdateRequest, stepRekey}, maxNonDataRecords))
		if err := getReadError(p.server); err != transport.ErrWouldBlock {
			t.Fatal(err)
		}
		expectWrite(t, p.server, "a")
		expectWrite(t, p.server, "b")
		expectRead(t, p.client, "ab")
		if expected.update(); getRecordLayer(p.client).in.secret != expected.secret {
			t.Fatal("the server did not update exactly once")
		}
	}
}

func TestKeyUpdate_IsSentAtRecordLimit(t *testing.T) {
	s := newRFC8448State()
	s.Out.Sequence = maxRecordsPerKey - 1
	p := importPair(s)
	expectWrite(t, p.server, maxPlaintext+maxPlaintext+maxPlaintext)
	expectRead(t, p.client, maxPlaintext+maxPlaintext+maxPlaintext)
	if in := getRecordLayer(p.client).in; in.sequence != 2 || bytes.Equal(in.getSecret(), s.Out.Secret) {
		t.Errorf("receive sequence number is %d, expected 2 with a new secret", in.sequence)
	}
}

func TestKeyUpdate_IsRequestedOnceAtRecordLimit(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	p := newPairWithRole(false).connect(t, server, client)
	l := getRecordLayer(p.server)
	oldSecret := l.in.secret
	l.in.sequence = maxRecordsPerKey
	expectWrite(t, p.server, "a")
	expectWrite(t, p.server, "b")
	if l.out.sequence != 2 {
		t.Errorf("%d records since the last KeyUpdate", l.out.sequence)
	}
	l.in.sequence = 0 // restore the client's real sequence number
	expectRead(t, p.client, "ab")
	p.expectRoundTrip(t)
	if l.in.secret == oldSecret || l.hasRequestedKeyUpdate {
		t.Error("the client did not update its keys")
	}
}

func TestStdlibRecordLayer_LimitsUnsentKeyUpdates(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	p := newPairWithRole(false).connect(t, server, client)
	p.clientPipe.getMaxTransferSize = newSizeLimit(0)
	for range maxSendBufferSize {
		getRecordLayer(p.server).sendKeyUpdate(updateRequested)
		expectWrite(t, p.server, "a")
		if _, err := readAll(p.client, 10); errors.Is(err, errKeyUpdateFlood) {
			return
		}
	}
	t.Errorf("the send buffer grew to %d bytes without errKeyUpdateFlood", len(p.client.out.getUnsent()))
}

// FuzzRecords runs a script whose steps are separated by "|", for any suite and role. The result
// must not depend on how the bytes are split, on the read size, or on exports between reads.
func FuzzRecords(f *testing.F) {
	for _, tc := range recordCases {
		if script := strings.Join(tc.script, "|"); len(script) < 1000 {
			for _, suiteIndex := range []uint8{0, 3, 7} { // TLS 1.3, and both nonce rules of TLS 1.2
				f.Add(script, suiteIndex, false, uint8(3), uint8(5))
				f.Add(script, suiteIndex, true, uint8(3), uint8(5))
			}
		}
	}
	f.Fuzz(func(t *testing.T, script string, suiteIndex uint8, isClient bool, chunkSize, readSize uint8) {
		state, _ := newReceiverState(&cipherSuites[int(suiteIndex)%len(cipherSuites)], isClient)
		unsplit, split := importPair(state), importPair(state)
		runScript(unsplit.client, strings.Split(script, "|"))
		stream := bytes.Clone(unsplit.serverPipe.incoming.Bytes())
		expected, expectedErr := readAll(unsplit.server, transport.LargeBufferSize)

		var actual string
		var err error
		for chunk := range slices.Chunk(stream, int(chunkSize)+1) {
			split.serverPipe.incoming.Write(chunk)
			var chunkData string
			chunkData, err = readAll(split.server, int(readSize)+1)
			if actual += chunkData; err != nil {
				break
			}
			split.server = must(Import(split.serverPipe, split.server.Export()))
		}
		if actual != expected || fmt.Sprint(err) != fmt.Sprint(expectedErr) {
			t.Errorf("chunked input gives %q, %v; unsplit input gives %q, %v", actual, err, expected, expectedErr)
		}
		if !bytes.Equal(split.clientPipe.incoming.Bytes(), unsplit.clientPipe.incoming.Bytes()) {
			t.Error("the server sent different bytes for chunked and unsplit input")
		}
	})
}
