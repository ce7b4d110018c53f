package traffic_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ebbgate/ebbgate/testenv"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/fixture"
)

const v2Signature = "\r\n\r\n\x00\r\nQUIT\n"

func formatV1Header(client string) string { return "PROXY TCP4 " + client + " 192.0.2.200 5000 80\r\n" }

func formatV2Header(command, family byte, rest string) string {
	return v2Signature + string([]byte{0x20 | command, family, byte(len(rest) >> 8), byte(len(rest))}) + rest
}

// v2AddressBlock is the address block of 192.0.2.9:5000 to 192.0.2.200:80.
const v2AddressBlock = "\xc0\x00\x02\x09\xc0\x00\x02\xc8\x13\x88\x00\x50"

const echoClientConfig = `route_defaults: {response_headers: {set: {X-Client: "{client}"}}}
routes: [{respond: 200}]`

func startListener(t *testing.T, listenerConfig, config string) *fixture.Gateway {
	t.Helper()
	t.Parallel()
	gateway := fixture.Install(t, "")
	gateway.WriteConfig(fmt.Sprintf("listeners: [{address: %q, %s}]\n%s", gateway.Addr, listenerConfig, config))
	gateway.Start()
	return gateway
}

func TestProxyProtocol_SetsClientAddress(t *testing.T) {
	gateway := startListener(t, "proxy_protocol: {from: 127.0.0.0/8}", echoClientConfig)
	request := testenv.FormatRequest("GET", "/", "", formatForwardedFor("203.0.113.1"))
	for header, expected := range map[string]string{
		formatV1Header("192.0.2.1"):                  "192.0.2.1",
		"PROXY TCP6 2001:db8::1 2001:db8::2 1 2\r\n": "2001:db8::1",
		"PROXY TCP6 192.0.2.1 2001:db8::2 1 2\r\n":   "192.0.2.1",
		"PROXY UNKNOWN\r\n":                          "127.0.0.1",
		formatV2Header(1, 0x11, v2AddressBlock):      "192.0.2.9",
		formatV2Header(1, 0x11, v2AddressBlock+"\x04\x03\xe8"+strings.Repeat("\x00", 1000)): "192.0.2.9",
		formatV2Header(0, 0, ""):                "127.0.0.1",
		formatV2Header(0, 0x11, v2AddressBlock): "127.0.0.1",
	} {
		for _, split := range []int{0, 3, 14, len(header) - 1} {
			client := gateway.Dial()
			client.Send(header[:split])
			client.ExpectIdle(2 * time.Millisecond)
			client.Send(header[split:] + request)
			expectFields(t, &client.ExpectStatus(200).Message, "X-Client: "+expected)
		}
	}
}

func TestProxyProtocol_RejectsInvalidOrLateHeader(t *testing.T) {
	gateway := startListener(t, "proxy_protocol: {from: 127.0.0.1}", echoClientConfig+"\nlimits: {head_timeout: 500ms}")
	for _, prefix := range []string{"", formatV1Header("nowhere"), "PROXY " + strings.Repeat("x", 200), formatV2Header(1, 0x11, "short"), v2Signature + "\x21\x11\xff\xff"} {
		expect.False(t, fmt.Sprintf("connection with prefix %q is served", prefix), isServed(gateway, prefix))
	}
	gateway.WaitForLog("connections were refused", "no valid PROXY header")
	client := gateway.Dial()
	client.Send("PROXY TCP4 ")
	client.ExpectClosed()
}

func TestProxyProtocol_NotParsedForUnlistedPeer(t *testing.T) {
	gateway := startListener(t, "proxy_protocol: {from: 10.0.0.0/8}", echoClientConfig)
	expectFields(t, &fixture.Get(t, gateway.Addr, "/").Message, "X-Client: 127.0.0.1")
	for _, header := range []string{formatV1Header("192.0.2.1"), formatV2Header(1, 0x11, v2AddressBlock)} {
		client := gateway.Dial()
		client.Send(header + testenv.FormatRequest("GET", "/", ""))
		expectFields(t, &client.ExpectStatus(400).Message, "X-Client: 127.0.0.1")
	}
}

func TestProxyProtocol_AccessListAndTrustUseHeaderAddress(t *testing.T) {
	gateway := startListener(t, "proxy_protocol: {from: 127.0.0.1}, allow: 192.0.2.0/24, deny: 192.0.2.66", echoClientConfig+"\ntrusted_proxies: [127.0.0.1, 192.0.2.7]")
	expect.False(t, "client in deny is served", isServed(gateway, formatV1Header("192.0.2.66")))
	expect.False(t, "client outside allow is served", isServed(gateway, formatV1Header("198.51.100.1")))
	for peer, expected := range map[string]string{"192.0.2.7": "203.0.113.1", "192.0.2.8": "192.0.2.8"} {
		client := gateway.Dial()
		client.Send(formatV1Header(peer) + testenv.FormatRequest("GET", "/", "", formatForwardedFor("203.0.113.1")))
		expectFields(t, &client.ExpectStatus(200).Message, "X-Client: "+expected)
	}
}

// prefixConn sends a PROXY header in the same TCP segment as its first write.
type prefixConn struct {
	net.Conn
	header string
}

func (c *prefixConn) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append([]byte(c.header), p...))
	c.header = ""
	return len(p), err
}

func TestProxyProtocol_PrecedesTLSHandshake(t *testing.T) {
	ca := testenv.NewCA(t)
	gateway := startListener(t, "proxy_protocol: {from: 127.0.0.1}, tls: {"+ca.Issue("app").FormatYAML()+"}", echoClientConfig)
	for _, header := range []string{formatV1Header("192.0.2.9"), formatV2Header(1, 0x11, v2AddressBlock)} {
		socket := gateway.Dial().Conn
		expect.NoError(t, socket.SetDeadline(time.Now().Add(testenv.DefaultTimeout)))
		conn := tls.Client(&prefixConn{socket, header}, ca.NewClientConfig("app"))
		_, err := conn.Write([]byte(testenv.FormatRequest("GET", "/", "")))
		expect.NoError(t, err)
	}
	testenv.WaitUntil(t, "two requests in the log", func() bool { return len(gateway.ReadAccessLog()) == 2 })
	for _, entry := range gateway.ReadAccessLog() {
		expect.Equal(t, "client", entry.Client, "192.0.2.9")
	}
}

func TestTCPListener_StripsProxyHeaderAndIgnoresRouteRules(t *testing.T) {
	origin := testenv.NewOrigin(t)
	gateway := startListener(t, "pool: app, proxy_protocol: {from: 127.0.0.1}", testenv.FormatAppPool(origin.Addr)+"routes: []\nroute_defaults: {max_body: 1B, deny: all}")
	client, request := gateway.Dial(), testenv.FormatRequest("PUT", "/", "data")
	client.Send(formatV1Header("192.0.2.1") + request)
	received := origin.WaitForRequest()
	expect.Equal(t, "forwarded bytes", received.Head+received.ReadBody(), request)
}
