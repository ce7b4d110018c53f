package expect

import (
	"bytes"
	"encoding/gob"
	"testing"
)

// GobRoundTrip returns value after encoding and decoding it with gob, as a handover does.
func GobRoundTrip[T any](t testing.TB, value T) (decoded T) {
	t.Helper()
	var buffer bytes.Buffer
	NoError(t, gob.NewEncoder(&buffer).Encode(value))
	NoError(t, gob.NewDecoder(&buffer).Decode(&decoded))
	return decoded
}
