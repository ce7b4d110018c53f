package http2

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
)

// headerDecoder decodes header blocks (RFC 7541) without allocating. x/net's decoder allocates a
// string for each literal, and cannot store the result of a validation in its table.
type headerDecoder struct{ table fieldTable }

func newHeaderDecoder() headerDecoder { return headerDecoder{fieldTable{sizeLimit: hpackTableSize}} }

// maxSizeUpdateCount is the number of table size updates with which a block may start (RFC 7541 §4.2).
const maxSizeUpdateCount = 2

var errMalformedBlock = errors.New("malformed header block")

// decodeBlock decodes a complete header block, and adds its fields to section.
func (d *headerDecoder) decodeBlock(block []byte, section *headerSection) error {
	r := blockReader{unread: block}
	d.applySizeUpdates(&r)
	var info fieldInfo
	for len(r.unread) > 0 {
		if section.err != nil && r.unread[0]&indexedField != 0 {
			d.findEntry(&r, r.readInteger(7), &info) // a rejected section needs no copy of the entry
			continue
		}
		start := len(section.text)
		if section.text = d.decodeField(&r, section.text, &info); !r.isMalformed {
			section.addDecoded(start, &info)
		}
	}
	if section.err != nil {
		section.text = nil // a rejected field may have made the storage much larger than the size limit
	}
	if r.isMalformed {
		return errMalformedBlock
	}
	return nil
}

// applySizeUpdates reads the table size updates at the start of a block (RFC 7541 §6.3).
func (d *headerDecoder) applySizeUpdates(r *blockReader) {
	for range maxSizeUpdateCount {
		if len(r.unread) == 0 || !isSizeUpdate(r.unread[0]) {
			return
		}
		if size := r.readInteger(5); size <= hpackTableSize {
			d.table.setSizeLimit(size)
		} else {
			r.fail()
		}
	}
}

func isSizeUpdate(firstByte byte) bool { return firstByte&^tableSizePrefixMask == tableSizeUpdate }

// decodeField reads one field (RFC 7541 §6.1, §6.2). It appends the name and the value to text, and
// sets info.
func (d *headerDecoder) decodeField(r *blockReader, text []byte, info *fieldInfo) []byte {
	switch start, firstByte := len(text), r.unread[0]; {
	case firstByte&indexedField != 0:
		return append(text, d.findEntry(r, r.readInteger(7), info)...)
	case firstByte&incrementalIndexing != 0:
		text = d.decodeLiteral(r, r.readInteger(6), text, info)
		d.table.add(text[start:], info)
	case isSizeUpdate(firstByte):
		r.fail()
	default:
		text = d.decodeLiteral(r, r.readInteger(4), text, info)
		info.isSensitive = firstByte&neverIndexedField != 0
	}
	return text
}

// decodeLiteral is decodeField for a field with a literal value. If nameIndex is zero, the name is a
// literal too.
func (d *headerDecoder) decodeLiteral(r *blockReader, nameIndex int, text []byte, info *fieldInfo) []byte {
	if start := len(text); nameIndex == 0 {
		text, info.isSensitive = r.appendString(text), false
		info.classifyName(text[start:])
	} else {
		entryText := d.findEntry(r, nameIndex, info)
		text = append(text, entryText[:info.nameSize]...)
	}
	valueStart := len(text)
	text = r.appendString(text)
	info.classifyValue(text[valueStart:])
	return text
}

// findEntry returns the name followed by the value of a static or dynamic entry, and sets info. If there
// is no such entry, it makes r fail.
func (d *headerDecoder) findEntry(r *blockReader, index int, info *fieldInfo) []byte {
	table, tableIndex := &d.table, index-firstDynamicIndex
	if index < firstDynamicIndex {
		table, tableIndex = &staticTable, index-1
	}
	entry, text := table.find(tableIndex)
	if entry == nil {
		r.fail()
		*info = fieldInfo{}
		return nil
	}
	*info = entry.fieldInfo
	return text
}

// exportTable returns a header block that recreates the dynamic table in a new decoder.
func (d *headerDecoder) exportTable() []byte {
	t := &d.table
	block := appendInteger(make([]byte, 0, t.size+4), tableSizeUpdate, 5, t.sizeLimit)
	for index := len(t.entries) - t.evictedCount - 1; index >= 0; index-- {
		entry, text := t.find(index)
		name, value := text[:entry.nameSize], text[entry.nameSize:]
		if entry.nameClass > nameMalformed { // a malformed name in lower case could be valid
			name = bytes.ToLower(name)
		}
		block = appendString(appendString(append(block, incrementalIndexing), name), value)
	}
	return block
}

// importTable applies the result of exportTable to a new decoder.
func (d *headerDecoder) importTable(block []byte) error {
	section := newHeaderSection(hpackTableSize, false)
	defer section.release()
	return d.decodeBlock(block, section)
}

// blockReader reads the primitive types of HPACK (RFC 7541 §5). After an error, it has no unread bytes,
// and returns zero or an empty string.
type blockReader struct {
	unread      []byte
	isMalformed bool
}

func (r *blockReader) fail() { r.unread, r.isMalformed = nil, true }

// readInteger reads an integer with a prefix of the given number of bits. r.unread must not be empty.
func (r *blockReader) readInteger(bits uint8) int {
	prefixMax := 1<<bits - 1
	n := int(r.unread[0]) & prefixMax
	if r.unread = r.unread[1:]; n == prefixMax {
		n += r.readIntegerSuffix()
	}
	return n
}

func (r *blockReader) readIntegerSuffix() int {
	suffix, size := binary.Uvarint(r.unread)
	if size <= 0 || suffix > math.MaxInt32/2 {
		r.fail()
		return 0
	}
	r.unread = r.unread[size:]
	return int(suffix)
}

// appendString reads a string, and appends it to text.
func (r *blockReader) appendString(text []byte) []byte {
	if len(r.unread) == 0 {
		r.fail()
		return text
	}
	const huffmanBit = 0x80
	isHuffman := r.unread[0]&huffmanBit != 0
	size := r.readInteger(7)
	if size > len(r.unread) {
		r.fail()
		return text
	}
	encoded := r.unread[:size]
	if r.unread = r.unread[size:]; !isHuffman {
		return append(text, encoded...)
	}
	text, isValid := appendHuffmanDecoded(text, encoded)
	if !isValid {
		r.fail()
	}
	return text
}
