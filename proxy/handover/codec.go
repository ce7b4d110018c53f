package handover

import (
	"bytes"
	"encoding/gob"
	"fmt"
)

// An Encoder encodes groups for one [Decoder].
//
// gob describes and compiles its types once for each stream, which takes much longer than encoding a
// group. All groups therefore use one stream, whose first message has only the type descriptions.
// After that message, each encoded group can be decoded or skipped independently of the others.
type Encoder struct {
	output  bytes.Buffer
	encoder *gob.Encoder
}

// NewEncoder returns an Encoder, and the type descriptions to pass to [NewDecoder].
func NewEncoder() (e *Encoder, types []byte, err error) {
	e = new(Encoder)
	e.encoder = gob.NewEncoder(&e.output)
	types, err = e.Encode(new(Group)) // gob describes every type that a Group can contain
	return e, bytes.Clone(types), err
}

// Encode returns the encoding of group. The result is valid only until the next call.
func (e *Encoder) Encode(group *Group) ([]byte, error) {
	e.output.Reset()
	if err := e.encoder.Encode(group); err != nil {
		return nil, fmt.Errorf("handover: cannot encode a group: %w", err)
	}
	return e.output.Bytes(), nil
}

// A Decoder decodes the groups of one [Encoder].
type Decoder struct {
	input   bytes.Reader // an io.ByteReader, so gob does not read beyond a value
	decoder *gob.Decoder
}

// NewDecoder returns a Decoder for the types that [NewEncoder] returned.
func NewDecoder(types []byte) (*Decoder, error) {
	d := new(Decoder)
	d.decoder = gob.NewDecoder(&d.input)
	if _, err := d.Decode(types); err != nil {
		return nil, err
	}
	return d, nil
}

// Decode returns the group in data. data must contain exactly one group. Decode does not validate it.
// The group shares no memory with data.
func (d *Decoder) Decode(data []byte) (*Group, error) {
	d.input.Reset(data)
	defer d.input.Reset(nil)
	group := new(Group)
	if d.decoder.Decode(group) != nil || d.input.Len() > 0 {
		return nil, newDecodeError(Format)
	}
	return group, nil
}

// newDecodeError omits gob's error, which could contain a TLS key.
func newDecodeError(format int) error {
	return fmt.Errorf("handover: cannot decode connection state (format %d)", format)
}
