package message

import (
	"bytes"
	"iter"
	"slices"
)

// Field is one header or trailer line.
type Field struct {
	Name  []byte
	Value []byte
	Kind  Kind
	// IsSensitive marks a field that was received in HPACK's "never indexed" form. The field must be
	// forwarded in that form too (RFC 7541 §6.2.3).
	IsSensitive bool
}

// Fields is a header or trailer section.
type Fields []Field

// Get returns the first value of a kind, or nil if there is none.
func (fs Fields) Get(kind Kind) []byte {
	if f := fs.Find(kind); f != nil {
		return f.Value
	}
	return nil
}

// Find returns the first field of a kind, or nil.
func (fs Fields) Find(kind Kind) *Field {
	for i := range fs {
		if fs[i].Kind == kind {
			return &fs[i]
		}
	}
	return nil
}

// FindByName returns the first field called name, or nil. It is for names that have no Kind.
func (fs Fields) FindByName(name string) *Field {
	for i := range fs {
		if EqualFold(fs[i].Name, name) {
			return &fs[i]
		}
	}
	return nil
}

// GetMediaType returns Content-Type without its parameters.
func (fs Fields) GetMediaType() []byte {
	mediaType, _, _ := bytes.Cut(fs.Get(ContentType), []byte(";"))
	return TrimSpace(mediaType)
}

// Add appends a field with the conventional name of kind.
func (fs *Fields) Add(kind Kind, value []byte) {
	fs.Append(fieldNames[kind], value, kind)
}

// Append adds a field and returns it. It sets the field in place: copying a struct literal that
// has one-byte fields stalls the CPU's store buffer, which costs 1% of an HTTP/2 request.
func (fs *Fields) Append(name, value []byte, kind Kind) *Field {
	n := len(*fs)
	if n == cap(*fs) {
		*fs = append(*fs, Field{})
	}
	*fs = (*fs)[:n+1]
	f := &(*fs)[n]
	f.Name, f.Value, f.Kind, f.IsSensitive = name, value, kind, false
	return f
}

// Kinds returns the kinds that are present.
func (fs Fields) Kinds() (present Kinds) {
	for i := range fs {
		present |= 1 << fs[i].Kind
	}
	return present
}

// Remove deletes every field of the given kinds.
func (fs *Fields) Remove(kinds Kinds) {
	all, keptCount := *fs, 0
	for start := 0; start < len(all); {
		end := start
		for end < len(all) && !kinds.Has(all[end].Kind) {
			end++
		}
		if keptCount != start { // moving adjacent fields together is faster than moving each
			copy(all[keptCount:], all[start:end])
		}
		keptCount += end - start
		start = end + 1
	}
	*fs = all[:keptCount]
}

// Without returns the fields for which matches returns false. It does not modify fs, because a retry
// reads the request's trailers again.
func (fs Fields) Without(matches func(Field) bool) Fields {
	if !slices.ContainsFunc(fs, matches) {
		return fs
	}
	return slices.DeleteFunc(slices.Clone(fs), matches)
}

// SplitList yields the members of a comma-separated list, without the empty
// ones (RFC 9110 §5.6.1).
func SplitList(list []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := list; len(rest) > 0; {
			var element []byte
			element, rest, _ = bytes.Cut(rest, []byte(","))
			if element = TrimSpace(element); len(element) > 0 && !yield(element) {
				return
			}
		}
	}
}

// TrimSpace removes the spaces and tabs around a value.
func TrimSpace(b []byte) []byte {
	start, end := 0, len(b)
	for start < len(b) && IsSpace(b[start]) {
		start++
	}
	for end > start && IsSpace(b[end-1]) {
		end--
	}
	return b[start:end]
}

// IsSpace reports whether c is a space or a tab.
func IsSpace(c byte) bool { return c == ' ' || c == '\t' }

// EqualFold reports whether b equals s, ignoring ASCII case only. With Unicode case folding, the
// Kelvin sign (U+212A) would match the "k" in "chunked".
func EqualFold[S string | []byte](b []byte, s S) bool {
	if len(b) != len(s) {
		return false
	}
	for i, c := range b {
		if c != s[i] && ToLower(c) != ToLower(s[i]) {
			return false
		}
	}
	return true
}

// ToLower returns the lower case of an ASCII letter, and any other byte unchanged.
func ToLower(c byte) byte { return lowerBytes[c] }

// lowerBytes lets ToLower avoid a branch, which is unpredictable for mixed-case names.
var lowerBytes = func() (table [256]byte) {
	for c := range table {
		table[c] = byte(c)
		if 'A' <= c && c <= 'Z' {
			table[c] += 'a' - 'A'
		}
	}
	return table
}()

// ForbiddenTrailers are the fields that could change a message's meaning if a recipient merged
// trailers into the head (RFC 9110 §6.5.1).
const ForbiddenTrailers = HopByHop | ForwardingHeaders | DrainHeaders | 1<<Host | 1<<ContentLength | 1<<XRequestID
