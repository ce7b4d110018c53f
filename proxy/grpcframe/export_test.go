package grpcframe

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// handOverSource exports and releases s, and imports it again with budget.
func handOverSource(t *testing.T, s *Source, budget *Budget) {
	state := expect.GobRoundTrip(t, s.Export())
	expect.NoError(t, state.Validate())
	s.Release()
	*s = Source{Source: s.Source, Budget: budget}
	s.Import(state)
}

func TestImport_ContinuesAfterEveryStep(t *testing.T) {
	small, large := encodeMessage("one")+encodeMessage("")+encodeMessage("three"), encodeMessage(strings.Repeat("x", 70_000))
	for name, c := range map[string]struct {
		input      string
		chunkSizes []int
	}{
		"small messages":    {small, []int{1, 3, 7, 11}},
		"large messages":    {large + small + large, []int{9000, 70_007}},
		"ends in a payload": {small + encodePrefix(9) + "part", []int{1, 7}},
		"over the limit":    {small + encodePrefix(maxConnectionBytes) + "\x00\x00\x00\x00\x09start", []int{1, 7}},
		"not gRPC":          {"<html>\x00\x00\x00", []int{1, 7}},
	} {
		for _, chunkSize := range c.chunkSizes {
			type step struct {
				chunk         string
				reservedBytes int64
			}
			listSteps := func(handsOver bool) (steps []step) {
				source := Source{Source: &scriptedSource{chunks: slices.Collect(slices.Chunk([]byte(c.input), chunkSize)), finalErr: io.EOF}, Budget: new(Budget)}
				defer source.Release()
				for chunk, err := source.Next(); err != io.EOF; chunk, err = source.Next() {
					text := string(chunk)
					if handsOver {
						handOverSource(t, &source, new(Budget))
					}
					steps = append(steps, step{text, source.Budget.reservedBytes.Load()})
				}
				return steps
			}
			expect.EqualSlices(t, name, listSteps(true), listSteps(false))
			expect.Equal(t, "reserved bytes of the process", processBytes.Load(), 0)
		}
	}
}

func TestImport_KeepsMessageThatExceedsBudget(t *testing.T) {
	input := []byte(encodeMessage(strings.Repeat("x", 70_000)))
	source := Source{Source: &scriptedSource{chunks: [][]byte{input[:10], input[10:]}, isBlocked: true}, Budget: new(Budget)}
	defer source.Release()
	_, err := source.Next()
	expect.ErrorIs(t, err, transport.ErrWouldBlock)

	fullBudget := new(Budget)
	fullBudget.reservedBytes.Store(maxConnectionBytes)
	handOverSource(t, &source, fullBudget)
	chunk, err := source.Next()
	expect.NoError(t, err)
	expect.EqualBytes(t, "message", chunk, input)
}

func TestState_ValidateNamesInvalidField(t *testing.T) {
	for expected, state := range map[string]State{
		"5 bytes in Partial":  {Partial: make([]byte, prefixSize)},
		"ReservedBytes=3":     {Partial: make([]byte, 4), ReservedBytes: 3},
		"PassthroughBytes=-1": {PassthroughBytes: -1},
	} {
		expect.ErrorContains(t, state.Validate(), expected)
	}
}
