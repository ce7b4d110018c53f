package tlsconn

import (
	"crypto/tls"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// connectWithoutTicket returns a TLS 1.3 pair, and the NewSessionTicket message that it has removed from
// the client's input.
func connectWithoutTicket(t *testing.T, server, client *tls.Config) (p *connPair, ticket string) {
	p = newConnPair()
	server = server.Clone()
	server.ClientAuth = tls.RequestClientCert // the server then sends the ticket after the client's handshake has ended
	p.connect(t, server, client)
	keys := getRecordLayer(p.client).in
	inner, ok := keys.open(nil, p.clientPipe.incoming.Next(p.clientPipe.incoming.Len()))
	expect.True(t, "the ticket record decrypts", ok)
	getRecordLayer(p.server).out.sequence = 0
	return p, string(inner[:len(inner)-1])
}

func TestClient_StoresFragmentedTicketAfterDataAndKeyUpdate(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	p, ticket := connectWithoutTicket(t, server, client)
	runScript(p.server, []string{"a\x17", keyUpdateRequest, stepRekey})
	for i := range len(ticket) {
		sendInnerPlaintext(p.server, ticket[i:i+1]+"\x16")
	}
	expectRead(t, p.client, "a")
	p.expectRoundTrip(t)
	expect.True(t, "the ticket receiver is freed", getRecordLayer(p.client).tickets == nil)
	expect.True(t, "DidResume", connectPairWith(t, server, client).state.DidResume)
}

// crypto/tls responds with an alert to a ticket whose lifetime exceeds 7 days. That alert must not be
// sent, because it would reuse the nonce of the first data record.
func TestClient_DiscardsOutputOfStdlib(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	p, ticket := connectWithoutTicket(t, server, client)
	p.expectRoundTrip(t)
	sendInnerPlaintext(p.server, ticket[:messageHeaderSize]+"\xff"+ticket[messageHeaderSize+1:]+"\x16")
	expectNoErrorOrBlock(t, getReadError(p.client))
	expect.Equal(t, "bytes sent by the client", p.serverPipe.incoming.Len(), 0)
	p.expectRoundTrip(t)
	expect.False(t, "DidResume", connectPairWith(t, server, client).state.DidResume)
}

func TestClient_StopsWaitingForTicket(t *testing.T) {
	server, client := newConfigs(tls.VersionTLS13)
	p, _ := connectWithoutTicket(t, server, client)
	for range maxRecordsBeforeTicket {
		expect.True(t, "the ticket receiver exists", getRecordLayer(p.client).tickets != nil)
		p.expectRoundTrip(t)
	}
	expect.True(t, "the ticket receiver is freed", getRecordLayer(p.client).tickets == nil)
}
