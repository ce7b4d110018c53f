package http2

import (
	"encoding/binary"
	"slices"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// Header blocks are written as literals, with no dynamic table. hpack's encoder would cost more CPU
// than the rest of a small response. Also, on a connection that many clients share, a dynamic table
// would let one client guess the cookies of another (RFC 7541 §7.1.2).

// Representations of RFC 7541 §6.
const (
	indexedField        = 0x80
	incrementalIndexing = 0x40
	neverIndexedField   = 0x10
	tableSizeUpdate     = 0x20
)

// tableSizePrefixMask selects the integer prefix in the first byte of a table size update.
const tableSizePrefixMask = 0x1f

// Entries of the static table (RFC 7541 Appendix A).
const (
	staticAuthority = 1
	staticMethod    = 2
	staticPath      = 4
	staticScheme    = 6
	staticStatus    = 8 // with the value 200
)

// getStaticIndex returns the static table index of a name that is common in responses, or zero.
func getStaticIndex(lowerCaseName []byte) int {
	switch string(lowerCaseName) {
	case "accept-ranges":
		return 18
	case "cache-control":
		return 24
	case "content-encoding":
		return 26
	case "content-length":
		return 28
	case "content-type":
		return 31
	case "date":
		return 33
	case "etag":
		return 34
	case "last-modified":
		return 44
	case "server":
		return 54
	case "set-cookie":
		return 55
	case "vary":
		return 59
	default:
		return 0
	}
}

// beginBlock reuses b for a new header block. The block's first byte sets the size of the dynamic
// table to zero. Zero is valid for any SETTINGS_HEADER_TABLE_SIZE, so the size never has to be updated
// again. beginBlock adds the byte to every block, and writeBlock omits it from all but a connection's
// first block.
func beginBlock(b []byte) []byte { return append(b[:0], tableSizeUpdate) }

func appendFields(b []byte, fields message.Fields) []byte {
	for i := range fields {
		switch f := &fields[i]; {
		case f.Kind == message.Host: // sent as :authority
		case needsCookieSplit(f):
			b = appendSplitCookie(b, *f)
		default:
			b = appendField(b, f)
		}
	}
	return b
}

func appendField(b []byte, f *message.Field) []byte {
	start := len(b)
	if encoded := encodedNames[f.Kind]; encoded != "" {
		b = append(b, encoded...)
	} else {
		b = appendName(b, f.Name)
	}
	if f.IsSensitive {
		b[start] |= neverIndexedField
	}
	return appendString(b, f.Value)
}

// encodedNames has the result of appendName for each kind that has only one name.
var encodedNames = func() (table [message.Alias + 1]string) {
	for kind := range table {
		if name := message.Kind(kind).String(); name != "" {
			table[kind] = string(appendName(nil, []byte(name)))
		}
	}
	return table
}()

// appendName appends the start of a literal field without indexing (RFC 7541 §6.2.2).
func appendName(b, name []byte) []byte {
	start := len(b)
	b = appendInteger(append(b, 0), 0, 7, len(name))
	b = slices.Grow(b, len(name))[:len(b)+len(name)]
	lowerCaseName := b[len(b)-len(name):]
	copyLowerCase(lowerCaseName, name)
	if index := getStaticIndex(lowerCaseName); index != 0 {
		b = appendInteger(b[:start], 0, 4, index)
	}
	return b
}

// highBits has the high bit of each byte in a word.
const highBits = 0x8080808080808080

// copyLowerCase copies an ASCII token to dst in lower case, eight bytes at a time.
func copyLowerCase(dst, token []byte) {
	if len(token) < 8 {
		for i, c := range token {
			dst[i] = message.ToLower(c)
		}
		return
	}
	const ones = 0x0101010101010101
	for i := 0; i < len(token); i += 8 {
		offset := min(i, len(token)-8) // the last word may overlap the one before it
		word := binary.LittleEndian.Uint64(token[offset:])
		// The first sum sets the high bit of each byte that is at least 'A'. The second sum sets it
		// for each byte above 'Z'.
		isUpper := (word + ones*(0x80-'A')) &^ (word + ones*(0x7f-'Z')) & highBits
		binary.LittleEndian.PutUint64(dst[offset:], word|isUpper>>2)
	}
}

func appendPseudoHeader[S string | []byte](b []byte, name byte, value S) []byte {
	return appendString(append(b, name), value)
}

func appendString[S string | []byte](b []byte, s S) []byte {
	return append(appendInteger(b, 0, 7, len(s)), s...)
}

// appendInteger appends n with a prefix of the given number of bits (RFC 7541 §5.1).
func appendInteger(b []byte, flags byte, bits, n int) []byte {
	prefixMax := 1<<bits - 1
	if n < prefixMax {
		return append(b, flags|byte(n))
	}
	return binary.AppendUvarint(append(b, flags|byte(prefixMax)), uint64(n-prefixMax))
}
