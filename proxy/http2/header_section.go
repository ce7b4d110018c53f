package http2

import (
	"sync"

	"github.com/ebbgate/ebbgate/proxy/message"
)

var (
	errInvalidPseudoHeader     = message.NewMalformedError("a pseudo-header is unknown, repeated, missing or after a regular field")
	errConnectionSpecificField = message.NewMalformedError("a connection-specific field is not allowed in HTTP/2")
	errValueWhiteSpace         = message.NewMalformedError("a field value starts or ends with white space")
)

// headerSection is a decoded header block, validated according to RFC 9113 §8.2 and §8.3.
type headerSection struct {
	text               []byte // the storage for the bytes of fields and pseudoHeaders
	fields             message.Fields
	kinds              message.Kinds
	pseudoHeaders      [pseudoStatus + 1][]byte
	pseudoPresenceMask uint8 // a bit for each pseudo-header that is present
	cookieCount        int

	isRequest      bool
	remainingBytes int
	sizeLimit      int
	err            *message.Error

	// Set by checkRequest or checkResponse.
	status int
	length int64
}

var headerSectionPool = sync.Pool{New: func() any { return new(headerSection) }}

func newHeaderSection(limit int, isRequest bool) *headerSection {
	s := headerSectionPool.Get().(*headerSection)
	s.remainingBytes, s.sizeLimit, s.isRequest = limit, limit, isRequest
	return s
}

func (s *headerSection) release() {
	if s != nil {
		text, fields := s.text[:0], s.fields[:0]
		*s = headerSection{} // zeroing in place is cheaper than copying a literal
		s.text, s.fields = text, fields
		headerSectionPool.Put(s)
	}
}

// addDecoded adds the field whose name and value are in s.text[start:]. Once a field has been rejected,
// it discards every field.
func (s *headerSection) addDecoded(start int, f *fieldInfo) {
	switch s.remainingBytes -= f.getSize(); {
	case s.err != nil:
	case s.remainingBytes < 0:
		s.err = message.NewRequestTooLargeError(s.sizeLimit, s.getTargetSize(f))
	case len(s.fields) == message.MaxFields:
		s.err = message.ErrTooManyFields
	default:
		valueStart, end := start+int(f.nameSize), len(s.text)
		s.err = s.validateAndAdd(s.text[start:valueStart:valueStart], s.text[valueStart:end:end], f)
	}
	if s.err != nil {
		s.text = s.text[:start]
	}
}

// getTargetSize returns the length of a request's :path, which may be the field being added.
func (s *headerSection) getTargetSize(current *fieldInfo) int {
	switch {
	case !s.isRequest:
		return 0
	case current.nameClass == pseudoPath:
		return int(current.valueSize)
	default:
		return len(s.pseudoHeaders[pseudoPath])
	}
}

func (s *headerSection) validateAndAdd(name, value []byte, f *fieldInfo) *message.Error {
	switch {
	case f.valueClass == valueWithControlCharacter:
		return message.ErrControlCharacter
	case f.valueClass == valueWithOuterSpace:
		return errValueWhiteSpace
	case f.nameClass <= pseudoUnknown:
		if f.nameClass == pseudoUnknown || s.pseudoPresenceMask&(1<<f.nameClass) != 0 || len(s.fields) > 0 {
			return errInvalidPseudoHeader
		}
		s.pseudoHeaders[f.nameClass] = value
		s.pseudoPresenceMask |= 1 << f.nameClass
		return nil
	case f.nameClass == nameMalformed:
		return message.ErrMalformedFieldName
	case connectionSpecificKinds.Has(f.kind) || f.kind == message.TE && !message.EqualFold(value, "trailers"):
		return errConnectionSpecificField
	case f.nameClass == nameCookie:
		s.cookieCount++
	}
	s.kinds |= 1 << f.kind
	s.fields.Append(name, value, f.kind).IsSensitive = f.isSensitive
	return nil
}

const connectionSpecificKinds message.Kinds = 1<<message.Connection | 1<<message.KeepAlive |
	1<<message.ProxyConnection | 1<<message.TransferEncoding | 1<<message.Upgrade

func (s *headerSection) copyBytes(text []byte) []byte {
	start := len(s.text)
	s.text = append(s.text, text...)
	return s.text[start:len(s.text):len(s.text)]
}

// parseLength sets s.length from Content-Length, and removes the hop-by-hop fields.
func (s *headerSection) parseLength() (err error) {
	if s.length = message.UnknownLength; s.kinds.Has(message.ContentLength) {
		s.length, err = s.fields.NormalizeContentLength()
	}
	if s.kinds&message.HopByHop != 0 {
		s.fields.Remove(message.HopByHop)
	}
	return err
}

// joinCookies concatenates multiple Cookie fields into one (RFC 9113 §8.2.3).
func (s *headerSection) joinCookies() {
	start, kept := len(s.text), s.fields[:0]
	var cookie *message.Field
	for _, f := range s.fields {
		switch {
		case string(f.Name) != "Cookie":
			kept = append(kept, f)
		case cookie == nil:
			kept = append(kept, f)
			cookie = &kept[len(kept)-1]
			s.text = append(s.text, f.Value...)
		case len(f.Value) > 0:
			cookie.IsSensitive = cookie.IsSensitive || f.IsSensitive
			s.text = append(append(s.text, cookieSeparator...), f.Value...)
		}
	}
	s.fields, cookie.Value = kept, s.text[start:len(s.text):len(s.text)]
}
