package handover

import (
	"slices"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newCodec(t *testing.T) (*Encoder, *Decoder) {
	encoder, types, err := NewEncoder()
	expect.NoError(t, err)
	decoder, err := NewDecoder(types)
	expect.NoError(t, err)
	return encoder, decoder
}

func newSampleGroup(listener string) *Group {
	return &Group{Clients: []Client{{
		Listener: listener, Socket: 1, TLS: &tlsconn.State{In: tlsconn.Direction{Secret: []byte("secret")}}, HTTP2: &http2.State{},
		Streams: []Stream{{Index: 1, Exchange: &ExchangeState{Phase: PhaseQueued, Forwarding: &Forwarding{SendCount: 1}}}},
	}}}
}

func TestDecoder_DecodesGroupsIndependently(t *testing.T) {
	encoder, decoder := newCodec(t)
	listeners := []string{"skipped", "second", "third"}
	encoded := map[string][]byte{}
	for _, listener := range listeners {
		data, err := encoder.Encode(newSampleGroup(listener))
		expect.NoError(t, err)
		encoded[listener] = slices.Clone(data)
		expect.Less(t, "the size of a group without type descriptions", len(encoded[listener]), 300)
	}
	for _, listener := range slices.Backward(listeners[1:]) {
		group, err := decoder.Decode(encoded[listener])
		expect.NoError(t, err)
		clear(encoded[listener])
		expect.DeepEqual(t, "the group", group, newSampleGroup(listener))
	}
}

func TestDecoder_ContinuesAfterInvalidData(t *testing.T) {
	encoder, decoder := newCodec(t)
	valid, err := encoder.Encode(newSampleGroup(":443"))
	expect.NoError(t, err)
	invalidInputs := [][]byte{slices.Concat(valid, valid)}
	for length := range len(valid) {
		invalidInputs = append(invalidInputs, valid[:length])
	}
	for _, invalid := range invalidInputs {
		_, err := decoder.Decode(invalid)
		expect.ErrorContains(t, err, "cannot decode connection state (format 2)")
		group, err := decoder.Decode(valid)
		expect.NoError(t, err)
		expect.DeepEqual(t, "the next group", group, newSampleGroup(":443"))
	}
}
