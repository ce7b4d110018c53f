package proxyproto

import (
	"net/netip"
	"testing"
)

// The header size must be the same however the bytes are split across reads.
func FuzzGetHeaderSize_IsIndependentOfBytesReceived(f *testing.F) {
	f.Add([]byte("PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\nGET / HTTP/1.1\r\n"))
	f.Add([]byte("\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xc0\x00\x02\x09\xc0\x00\x02\xc8\x13\x88\x00\x50\x16\x03\x01"))
	f.Add([]byte("\r\n\r\nGET"))
	f.Fuzz(func(t *testing.T, b []byte) {
		size, err := GetHeaderSize(b)
		for n := range b {
			if prefixSize, prefixErr := GetHeaderSize(b[:n]); prefixSize != 0 && prefixSize != size || prefixErr != nil && err == nil {
				t.Fatalf("the first %d bytes give size %d and error %v, but the whole input gives %d and %v", n, prefixSize, prefixErr, size, err)
			}
		}
		if size > 0 && size <= len(b) {
			if client, _ := ParseClientAddr(b[:size], netip.IPv6Loopback()); !client.IsValid() || client.Is4In6() {
				t.Fatalf("client address is %v, expected a valid unmapped address", client)
			}
		}
	})
}
