package dnscache

import (
	"net"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

// startDNSServer starts a server that responds to every query with code. If code is
// RCodeSuccess, it answers A queries with 127.0.0.7.
func startDNSServer(t *testing.T, code dnsmessage.RCode) netip.AddrPort {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	expect.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			n, client, err := socket.ReadFromUDP(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.RecursionAvailable, m.RCode = true, true, code
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA && code == dnsmessage.RCodeSuccess {
				m.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
					Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 7}},
				}}
			}
			response, err := m.Pack()
			if err != nil {
				panic(err)
			}
			_, _ = socket.WriteToUDP(response, client)
		}
	}()
	return socket.LocalAddr().(*net.UDPAddr).AddrPort()
}

func TestResolver_QueriesServersInOrder(t *testing.T) {
	working := startDNSServer(t, dnsmessage.RCodeSuccess)
	failing := startDNSServer(t, dnsmessage.RCodeServerFailure)
	notFound := startDNSServer(t, dnsmessage.RCodeNameError)

	addrs, err := NewResolver([]netip.AddrPort{failing, working}).LookupNetIP(t.Context(), "ip", "app.test")
	expect.NoError(t, err)
	expect.EqualSlices(t, "addresses", normalizeAddrs(addrs), []netip.Addr{netip.MustParseAddr("127.0.0.7")})

	_, err = NewResolver([]netip.AddrPort{notFound, working}).LookupNetIP(t.Context(), "ip", "app.test")
	expect.ErrorContains(t, err, "no such host", notFound.String())
}
