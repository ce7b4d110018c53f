package message

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// byteSet is the set of bytes that a grammar rule allows.
type byteSet [256]bool

const alphanumerics = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

var (
	digits     = newByteSet("0123456789")
	tokenBytes = newByteSet(alphanumerics + "!#$%&'*+-.^_`|~") // RFC 9110 §5.6.2
	// hostBytes follows RFC 3986 §3.2.2, but omits "," and "%". A comma makes one Host look like two,
	// and only some servers decode a percent sign.
	hostBytes      = newByteSet(alphanumerics + "-._~!$&'()*+;=")
	ipLiteralBytes = newByteSet("0123456789abcdefABCDEF.:")
)

func newByteSet(members string) *byteSet {
	var set byteSet
	for i := range len(members) {
		set[members[i]] = true
	}
	return &set
}

// scan returns how many bytes at the start of b are in the set.
func (s *byteSet) scan(b []byte) int {
	for i, c := range b {
		if !s[c] {
			return i
		}
	}
	return len(b)
}

// ScanText returns the length of the prefix of b that has no control characters other than tab. It
// skips printable ASCII eight bytes at a time, because it scans most of every head.
func ScanText(b []byte) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for i := 0; ; i++ {
		for ; i+8 <= len(b); i += 8 {
			word := binary.LittleEndian.Uint64(b[i : i+8 : i+8])
			// The first byte outside ' ' to '~' gets its high bit set by one of the two operations.
			if unprintableBits := ((word - ones*' ') | (word + ones)) & highBits; unprintableBits != 0 {
				i += bits.TrailingZeros64(unprintableBits) / 8
				break
			}
		}
		if i >= len(b) || b[i] < ' ' && b[i] != '\t' || b[i] == 0x7f {
			return i
		}
	}
}

// ParseDecimal parses a number that has only digits and fits an int64.
func ParseDecimal(b []byte) (n int64, ok bool) {
	if len(b) == 0 || digits.scan(b) != len(b) {
		return 0, false
	}
	for _, c := range b {
		if n >= 1<<63/10 {
			return 0, false
		}
		n = n*10 + int64(c-'0')
	}
	return n, true
}

// ScanToken returns the length of the token at the start of b.
// It tests four bytes in each iteration, because it scans every field name.
func ScanToken(b []byte) int {
	set, i := tokenBytes, 0
	for ; i+4 <= len(b); i += 4 {
		switch group := b[i : i+4 : i+4]; {
		case !set[group[0]]:
			return i
		case !set[group[1]]:
			return i + 1
		case !set[group[2]]:
			return i + 2
		case !set[group[3]]:
			return i + 3
		}
	}
	return i + set.scan(b[i:])
}

// IsValidHost reports whether b is a host, with or without a port.
func IsValidHost(b []byte) bool {
	n := hostBytes.scan(b)
	if n == 0 {
		if len(b) == 0 || b[0] != '[' {
			return false
		}
		if n = ipLiteralBytes.scan(b[1:]) + 2; n > len(b) || b[n-1] != ']' || bytes.IndexByte(b[:n], ':') < 0 {
			return false
		}
	}
	port := b[n:]
	return len(port) == 0 || port[0] == ':' && digits.scan(port[1:]) == len(port)-1
}

// IsValidTarget reports whether all servers would read the same path from a request target. target
// must have no control characters other than tab. A "#" in the path is rejected, because servers
// disagree on whether it ends the path.
func IsValidTarget(method, target []byte) bool {
	if len(target) == 0 || target[0] != '/' {
		return string(target) == "*" && string(method) == "OPTIONS"
	}
	if i := bytes.IndexByte(target, '#'); i >= 0 && bytes.IndexByte(target[:i], '?') < 0 {
		return false
	}
	return bytes.IndexByte(target, ' ') < 0 && bytes.IndexByte(target, '\t') < 0
}
