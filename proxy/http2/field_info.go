package http2

import (
	"slices"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// nameClass is the category of a field name.
type nameClass uint8

// The known pseudo-headers come first, because they are also the indexes of
// headerSection.pseudoHeaders.
const (
	pseudoMethod nameClass = iota
	pseudoScheme
	pseudoAuthority
	pseudoPath
	pseudoStatus
	pseudoUnknown
	nameMalformed
	nameCookie
	nameRegular // any other valid name
)

var pseudoNames = []string{":method", ":scheme", ":authority", ":path", ":status"}

// valueClass is the result of validating a field value (RFC 9113 §8.2.1).
type valueClass uint8

const (
	valueValid valueClass = iota
	valueWithControlCharacter
	valueWithOuterSpace
)

// fieldInfo holds the properties of a decoded field that do not depend on the rest of its section.
type fieldInfo struct {
	nameSize, valueSize int32
	nameClass           nameClass
	valueClass          valueClass
	kind                message.Kind
	isSensitive         bool
}

// getSize returns the size of the field as defined by RFC 7541 §4.1 and RFC 9113 §6.5.2.
func (f *fieldInfo) getSize() int { return int(f.nameSize) + int(f.valueSize) + fieldOverhead }

// classifyName records the properties of name. It capitalizes name in place, unless name is that of a
// pseudo-header.
func (f *fieldInfo) classifyName(name []byte) {
	f.nameSize, f.kind = int32(len(name)), message.Other
	switch {
	case len(name) > 0 && name[0] == ':':
		f.nameClass = pseudoUnknown
		if index := slices.Index(pseudoNames, string(name)); index >= 0 {
			f.nameClass = nameClass(index)
		}
	case !capitalizeFieldName(name):
		f.nameClass = nameMalformed
	case string(name) == "Cookie":
		f.nameClass = nameCookie
	default:
		f.nameClass, f.kind = nameRegular, message.KindOf(name)
	}
}

func (f *fieldInfo) classifyValue(value []byte) {
	switch f.valueSize = int32(len(value)); {
	case message.ScanText(value) != len(value):
		f.valueClass = valueWithControlCharacter
	case len(message.TrimSpace(value)) != len(value):
		f.valueClass = valueWithOuterSpace
	default:
		f.valueClass = valueValid
	}
}

// capitalizeFieldName changes name to the spelling that is usual in HTTP/1, such as Content-Type. It
// reports whether name was a token in lower case (RFC 9113 §8.2.1).
func capitalizeFieldName(name []byte) bool {
	caseMask, isValid := byte(caseBit), byte(min(len(name), 1))
	for i, c := range name {
		class := &fieldNameByteClasses[c]
		name[i] = c &^ (caseMask & class.caseBit)
		caseMask, isValid = class.nextCaseMask, isValid&class.isValid
	}
	return isValid != 0
}

// caseBit is set in an ASCII letter in lower case, and clear in upper case.
const caseBit = 'a' - 'A'

// fieldNameByteClasses classifies the bytes of a field name, so that capitalizeFieldName has no branch
// for each byte.
var fieldNameByteClasses = func() (table [256]struct{ isValid, caseBit, nextCaseMask, _ byte }) {
	for i := range table {
		c := byte(i)
		if message.ScanToken([]byte{c}) == 1 && message.ToLower(c) == c {
			table[i].isValid = 1
		}
		if 'a' <= c && c <= 'z' {
			table[i].caseBit = caseBit
		}
	}
	table['-'].nextCaseMask = caseBit
	return table
}()
