package tlsconn

import (
	"bytes"
	"crypto/tls"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// transferState is one direction of a transfer.
type transferState struct {
	data                 []byte
	sentBytes, readBytes int
	isDone               bool
}

func expectNoErrorOrBlock(t *testing.T, err error) {
	t.Helper()
	if err != transport.ErrWouldBlock {
		expect.NoError(t, err)
	}
}

// getRandomSize returns a size with a roughly log-uniform distribution.
func getRandomSize(r *rand.Rand) int { return r.IntN(1 << r.IntN(18)) }

func (s *transferState) send(t *testing.T, r *rand.Rand, c *Conn) {
	rest := s.data[s.sentBytes:]
	if len(rest) == 0 {
		expectNoErrorOrBlock(t, c.CloseWrite())
		return
	}
	rest = rest[:min(len(rest), getRandomSize(r))]
	splitIndex := r.IntN(len(rest) + 1)
	n, err := c.Write(rest[:splitIndex], rest[splitIndex:])
	expectNoErrorOrBlock(t, err)
	s.sentBytes += n
}

func (s *transferState) receive(t *testing.T, r *rand.Rand, c *Conn) {
	if !c.IsReadable() {
		return
	}
	buf := make([]byte, 1+getRandomSize(r))
	n, err := c.Read(buf)
	if !bytes.HasPrefix(s.data[s.readBytes:], buf[:n]) {
		t.Fatalf("wrong bytes at offset %d", s.readBytes)
	}
	s.readBytes += n
	if s.isDone = err == io.EOF; !s.isDone {
		expectNoErrorOrBlock(t, err)
	}
}

func encodeAndDecode(t *testing.T, s State, asJSON bool) (decoded State) {
	if asJSON {
		expect.NoError(t, json.Unmarshal(must(json.Marshal(s)), &decoded))
		return decoded
	}
	var buffer bytes.Buffer
	expect.NoError(t, gob.NewEncoder(&buffer).Encode(s))
	expect.NoError(t, gob.NewDecoder(&buffer).Decode(&decoded))
	return decoded
}

func TestConn_RandomSplitsKeyUpdatesAndExports(t *testing.T) {
	forEachVersion(t, func(t *testing.T, version uint16) {
		forEachRole(t, func(t *testing.T, isClient bool) {
			for seed := range byte(8) {
				server, client := newConfigs(version)
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					runRandomTransfer(t, newPairWithRole(isClient).connect(t, server, client), isClient, seed)
				})
			}
		})
	})
}

func runRandomTransfer(t *testing.T, p *connPair, isClient bool, seed byte) {
	local, _ := p.selectEnds(isClient)
	source := rand.NewChaCha8([32]byte{seed})
	r := rand.New(source)
	upload, download := transferState{data: make([]byte, 400_000)}, transferState{data: make([]byte, 400_000)}
	must(source.Read(upload.data))
	must(source.Read(download.data))
	p.serverPipe.getMaxTransferSize = func() int { return getRandomSize(r) }
	p.clientPipe.getMaxTransferSize = p.serverPipe.getMaxTransferSize
	for stepCount := 0; !upload.isDone || !download.isDone; stepCount++ {
		switch step := r.IntN(40); {
		case stepCount > 100_000:
			t.Fatalf("no EOF after %d bytes up and %d down", upload.readBytes, download.readBytes)
		case step < 9:
			upload.send(t, r, p.client)
		case step < 18:
			upload.receive(t, r, p.server)
		case step < 27:
			download.send(t, r, p.server)
		case step < 36:
			download.receive(t, r, p.client)
		case step < 38:
			replaceConn(local, encodeAndDecode(t, local.Export(), step == 36))
		case step < 39:
			local.ReleaseCipherState()
		case local.writeErr == nil && p.state.Version == tls.VersionTLS13:
			getRecordLayer(local).sendKeyUpdate(updateRequested)
		}
	}
	if upload.readBytes != len(upload.data) || download.readBytes != len(download.data) {
		t.Errorf("ended after %d bytes up and %d down", upload.readBytes, download.readBytes)
	}
}

// The peer is crypto/tls. The local end is exported after each byte that it receives, reads or sends.
func TestExport_AtEveryByteOfFullAndResumedSessions(t *testing.T) {
	forEachSuite(t, func(t *testing.T, suite *cipherSuite) {
		forEachRole(t, func(t *testing.T, isClient bool) {
			server, client := newSuiteConfigs(suite)
			for _, isResumed := range []bool{false, true} {
				p := newPairWithRole(isClient).connect(t, server, client)
				expect.Equal(t, "DidResume", p.state.DidResume, isResumed)
				p.expectRoundTrip(t) // the client stores its ticket
				local, peer := p.selectEnds(isClient)
				receiveWithExports(t, local, peer)
				sendWithExports(t, local, peer)
			}
		})
	})
}

func receiveWithExports(t *testing.T, local, peer *Conn) {
	expectWrite(t, peer, "first ")
	expectWrite(t, peer, "second")
	expect.NoError(t, peer.CloseWrite())
	localPipe := local.transport.(*pipe)
	localPipe.isPeerClosed = false
	local.RequireCloseNotify()
	stream, buf := must(io.ReadAll(&localPipe.incoming)), make([]byte, 1)
	var actual []byte
	for {
		exportAndImport(local)
		n, err := local.Read(buf)
		if actual = append(actual, buf[:n]...); err == io.EOF {
			break
		} else if err != nil {
			expect.ErrorIs(t, err, transport.ErrWouldBlock)
			localPipe.incoming.WriteByte(stream[0])
			stream = stream[1:]
		}
	}
	expect.EqualBytes(t, "received data", string(actual), "first second")
	exportAndImport(local)
	expect.Equal(t, "read error after close_notify", getReadError(local), io.EOF)
}

func sendWithExports(t *testing.T, local, peer *Conn) {
	byteBudget := 0
	local.transport.(*pipe).getMaxTransferSize = func() int {
		byteBudget--
		return byteBudget + 1
	}
	expectWrite(t, local, "reply")
	for byteBudget = 1; local.CloseWrite() == transport.ErrWouldBlock; byteBudget = 1 {
		exportAndImport(local)
	}
	peer.RequireCloseNotify()
	actual, err := readAll(peer, 100)
	expect.Equal(t, "sent data", actual, "reply")
	expect.Equal(t, "the peer's read error", err, io.EOF)
}

func TestExport_KeepsErrors(t *testing.T) {
	for name, tc := range map[string]struct {
		script      []string
		expectedErr error
		canWrite    bool
	}{
		"no close_notify":  {nil, ErrNoCloseNotify, true},
		"truncated record": {[]string{stepRaw + "\x17\x03"}, io.ErrUnexpectedEOF, true},
		"fatal alert":      {[]string{"\x02\x50\x15"}, tls.AlertError(0x50), false},
		"invalid record":   {[]string{stepRekey, "b\x17"}, alertBadRecordMAC, false},
	} {
		t.Run(name, func(t *testing.T) {
			p := importPair(newRFC8448State())
			p.server.RequireCloseNotify()
			runScript(p.client, tc.script)
			p.serverPipe.isPeerClosed = true
			originalErr := getReadError(p.server)
			expect.ErrorIs(t, originalErr, tc.expectedErr)
			originalState := p.server.PeerState()
			for range 2 {
				replaceConn(p.server, encodeAndDecode(t, p.server.Export(), false))
			}

			err := getReadError(p.server)
			expect.Equal(t, "read error", err.Error(), originalErr.Error())
			for _, target := range []error{ErrNoCloseNotify, io.ErrUnexpectedEOF, io.EOF} {
				expect.Equal(t, "the error is "+target.Error(), errors.Is(err, target), errors.Is(originalErr, target))
			}
			expect.Equal(t, "PeerState", p.server.PeerState(), originalState)
			_, err = p.server.Write([]byte("a"), nil)
			expect.Equal(t, "Write succeeds", err == nil, tc.canWrite)
			expect.Equal(t, "CloseWrite succeeds", p.server.CloseWrite() == nil, tc.canWrite)
		})
	}
}

func TestExport_KeepsPendingKeyUpdate(t *testing.T) {
	p := importPair(newRFC8448State())
	runScript(p.client, []string{keyUpdateRequest, stepRekey, "a\x17"})
	expectRead(t, p.server, "a")
	p.server = must(Import(p.serverPipe, p.server.Export()))
	p.expectRoundTrip(t)
	if bytes.Equal(p.server.Export().Out.Secret, newRFC8448State().Out.Secret) {
		t.Error("the send secret is unchanged, so the pending KeyUpdate was lost")
	}
}

func TestExport_DisablesWrites(t *testing.T) {
	p := importPair(newRFC8448State())
	p.serverPipe.getMaxTransferSize = newSizeLimit(0)
	expectWrite(t, p.server, "unsent")
	p.serverPipe.getMaxTransferSize = getUnlimitedSize
	p.server.Export()
	sendInnerPlaintext(p.client, "\x00") // an invalid record, which a live connection rejects with an alert
	_, writeErr := p.server.Write([]byte("a"), nil)
	_, importErr := Import(p.serverPipe, p.server.Export())
	for i, err := range []error{writeErr, importErr, getReadError(p.server), p.server.Flush(), p.server.CloseWrite()} {
		if err == nil {
			t.Errorf("call %d succeeded", i)
		}
	}
	if p.clientPipe.IsReadable() {
		t.Errorf("sent %x, expected nothing", p.clientPipe.incoming.Bytes())
	}
}

func TestImport_RejectsInvalidState(t *testing.T) {
	const tls12Suite = tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256
	for expected, corrupt := range map[string]func(*State){
		"not a supported cipher suite": func(s *State) { s.Suite = tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA },
		"expected 48 bytes":            func(s *State) { s.Suite = tls.TLS_AES_256_GCM_SHA384 },
		"expected 32 bytes":            func(s *State) { s.Out.Secret = nil },
		"same secret":                  func(s *State) { s.Out.Secret = s.In.Secret },
		"records per key":              func(s *State) { s.Out.Sequence = 2 * maxRecordsPerKey },
		"out of range":                 func(s *State) { s.In.Sequence = math.MaxUint64 },
		"partial KeyUpdate":            func(s *State) { s.UpdateRead = 5 },
		"partial NewSessionTicket":     func(s *State) { s.PartialTicket = []byte(ticketMessage + "x") },
		"0x0000 is not":                func(s *State) { *s = State{In: Direction{Failure: &Failure{}}} },
		"send sequence number 0":       func(s *State) { *s = newState(tls12Suite); s.Out.Sequence = 0 },
		"pending KeyUpdate":            func(s *State) { *s = newState(tls12Suite); s.UpdateOwed = true },
	} {
		s := newRFC8448State()
		corrupt(&s)
		if _, err := Import(nil, s); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("error is %v, expected it to contain %q", err, expected)
		}
	}
}

func TestState_FormatOmitsSecrets(t *testing.T) {
	one, other := newRFC8448State(), newRFC8448State()
	one.Opened, other.Opened = []byte("password"), []byte("drowssap")
	other.In.Secret, other.Out.Secret = other.Out.Secret, other.In.Secret
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
		formatState := func(s State) string {
			return fmt.Sprintf(strings.Repeat(verb, 4), s, &s, s.In, struct{ TLS State }{s})
		}
		if formatState(one) != formatState(other) {
			t.Errorf("output of %s depends on secrets or content: %s", verb, formatState(one))
		}
	}
}
