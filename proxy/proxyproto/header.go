// Package proxyproto parses the PROXY protocol header, versions 1 and 2, in which a load balancer
// sends the client address of a connection.
//
// It does no I/O. GetHeaderSize finds the end of the header before it is parsed, so that the caller
// can leave the following bytes in the socket.
package proxyproto

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/pires/go-proxyproto"
)

const (
	maxV1Size    = 107
	v2PrefixSize = 16 // the last two bytes are the length of the rest
)

func init() {
	// nginx sends IPv4 addresses in a TCP6 line when its client and its upstream use different address
	// families.
	proxyproto.V1AcceptIPv4InTCP6 = true
}

// GetHeaderSize returns the size of the header at the start of b, which may exceed len(b). It returns
// zero if b is too short to determine the size.
func GetHeaderSize(b []byte) (int, error) {
	switch {
	case matchesSignature(b, proxyproto.SIGV1):
		size := bytes.IndexByte(b[:min(len(b), maxV1Size)], '\n') + 1
		if size == 0 && len(b) >= maxV1Size {
			return 0, proxyproto.ErrVersion1HeaderTooLong
		}
		return size, nil
	case !matchesSignature(b, proxyproto.SIGV2):
		return 0, errors.New("the first bytes are not a version 1 or version 2 signature")
	case len(b) < v2PrefixSize:
		return 0, nil
	}
	remainingSize := binary.BigEndian.Uint16(b[v2PrefixSize-2:])
	if remainingSize > proxyproto.MaxV2HeaderSize {
		return 0, proxyproto.ErrInvalidLength
	}
	return v2PrefixSize + int(remainingSize), nil
}

// matchesSignature reports whether b and signature are equal up to the length of the shorter one.
func matchesSignature(b, signature []byte) bool {
	return bytes.HasPrefix(signature, b[:min(len(b), len(signature))])
}

// ParseClientAddr returns the source address in a complete header. It returns peer if the header has
// no address, as in a load balancer's health check.
func ParseClientAddr(header []byte, peer netip.Addr) (netip.Addr, error) {
	h, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(header), len(header)))
	if err != nil {
		return peer, err
	}
	source, _, _ := h.IPs()
	if addr, ok := netip.AddrFromSlice(source); ok && h.Command.IsProxy() {
		return addr.Unmap(), nil
	}
	return peer, nil
}
