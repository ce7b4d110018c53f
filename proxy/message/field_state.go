package message

import (
	"bytes"
	"fmt"
)

// FieldState is a Field in the handover format. It has no Kind, because the values of Kind differ
// between ebbgate versions. gob encodes the field names, so they must not change.
type FieldState struct {
	Name, Value []byte
	IsSensitive bool
}

// Export returns a copy of fs that shares no memory with it.
func (fs Fields) Export() (states []FieldState) {
	for _, f := range fs {
		states = append(states, FieldState{bytes.Clone(f.Name), bytes.Clone(f.Value), f.IsSensitive})
	}
	return states
}

// ImportFields is the inverse of [Fields.Export]. The result shares the byte slices of states.
func ImportFields(states []FieldState) (fields Fields) {
	for _, s := range states {
		fields.Append(s.Name, s.Value, KindOf(s.Name)).IsSensitive = s.IsSensitive
	}
	return fields
}

// ValidateFields returns an error for states that [Fields.Export] cannot have produced.
func ValidateFields(states []FieldState) error {
	for i, s := range states {
		if len(s.Name) == 0 {
			return fmt.Errorf("invalid field state: the name at index %d is empty", i)
		}
	}
	return nil
}
