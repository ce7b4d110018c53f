package http2

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strings"

	"golang.org/x/net/http2/hpack"
)

// The lengths of the shortest and the longest Huffman code, in bits (RFC 7541 Appendix B).
const (
	minHuffmanLength = 5
	maxHuffmanLength = 30
)

// huffmanCode is the code of one byte.
type huffmanCode struct {
	bits uint32 // aligned to the most significant bit
	huffmanSymbol
}

type huffmanSymbol struct {
	value      byte
	codeLength uint8
}

// huffmanCodes lists the codes in ascending order of their bits.
var huffmanCodes = listHuffmanCodes()

// shortHuffmanSymbols maps the next eight bits of the input to their first symbol. An entry is zero if
// the symbol's code is longer than eight bits.
var shortHuffmanSymbols = func() (table [256]huffmanSymbol) {
	for prefix := range table {
		if symbol := findHuffmanSymbol(uint32(prefix) << 24); symbol.codeLength <= 8 {
			table[prefix] = symbol
		}
	}
	return table
}()

// listHuffmanCodes reads the codes from the output of x/net's encoder.
func listHuffmanCodes() []huffmanCode {
	// EOS must not occur in a string (RFC 7541 §5.2), so it gets a length that no input can supply.
	codes := []huffmanCode{{math.MaxUint32 &^ (1<<(32-maxHuffmanLength) - 1), huffmanSymbol{codeLength: math.MaxUint8}}}
	for value := range 256 {
		// Eight repetitions have one byte for each bit of the code.
		encoded := hpack.AppendHuffmanString(nil, strings.Repeat(string([]byte{byte(value)}), 8))
		bits := binary.BigEndian.Uint32(encoded) &^ (1<<(32-len(encoded)) - 1)
		codes = append(codes, huffmanCode{bits, huffmanSymbol{byte(value), uint8(len(encoded))}})
	}
	slices.SortFunc(codes, func(a, b huffmanCode) int { return cmp.Compare(a.bits, b.bits) })
	return codes
}

// findHuffmanSymbol returns the symbol whose code is a prefix of bits.
func findHuffmanSymbol(bits uint32) huffmanSymbol {
	index, isEqual := slices.BinarySearchFunc(huffmanCodes, bits, func(c huffmanCode, bits uint32) int { return cmp.Compare(c.bits, bits) })
	if !isEqual {
		index--
	}
	return huffmanCodes[index].huffmanSymbol
}

// appendHuffmanDecoded appends the decoding of encoded to text. isValid is false if encoded contains
// EOS, or if its padding is not a prefix of EOS with fewer than eight bits (RFC 7541 §5.2).
func appendHuffmanDecoded(text, encoded []byte) (_ []byte, isValid bool) {
	size := len(text)
	text = slices.Grow(text, len(encoded)*8/minHuffmanLength)
	text = text[:cap(text)]
	var bits uint64 // the next bitCount bits of the input, followed by zeros
	for bitCount := uint(0); ; size++ {
		if bitCount < maxHuffmanLength && len(encoded) >= 4 {
			bits |= uint64(binary.BigEndian.Uint32(encoded)) << (32 - bitCount)
			bitCount, encoded = bitCount+32, encoded[4:]
		}
		for ; bitCount < maxHuffmanLength && len(encoded) > 0; encoded = encoded[1:] {
			bits |= uint64(encoded[0]) << (56 - bitCount)
			bitCount += 8
		}
		symbol := shortHuffmanSymbols[bits>>56]
		if symbol.codeLength == 0 && bitCount >= 8 {
			symbol = findHuffmanSymbol(uint32(bits >> 32))
		}
		if symbol.codeLength == 0 || uint(symbol.codeLength) > bitCount {
			return text[:size], bitCount < 8 && bits == ^(math.MaxUint64>>bitCount)
		}
		text[size] = symbol.value
		bits, bitCount = bits<<(symbol.codeLength%64), bitCount-uint(symbol.codeLength)
	}
}
