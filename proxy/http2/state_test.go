package http2

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"reflect"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// transientFields lists the fields that an import leaves at zero, with the reason why that is correct.
var transientFields = map[string]string{
	"Conn.mu":                          "it is not held",
	"admissionState.isPaused":          "it belongs to the handover in progress",
	"fieldInfo.isSensitive":            "a sensitive field is never in the table",
	"fieldTable.evictedCount":          "evicted entries are not exported",
	"recentStreamIDs.next":             "the IDs are exported oldest first",
	"streamTable.overflow":             "the table is rebuilt from the streams",
	"Stream.currentChunk":              "the stream's owner exports the data that it has read",
	"headerSection.pseudoPresenceMask": "it is used only until the section is validated",
}

// visitLeaves calls visit for each leaf of a State. It descends into pointers, structs and slices, but
// treats time.Time and []byte as leaves. If shouldAllocate is set, it first allocates each pointer and
// slice into which it descends.
func visitLeaves(v reflect.Value, path string, shouldAllocate bool, visit func(path string, leaf reflect.Value)) {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer:
		if shouldAllocate {
			v.Set(reflect.New(v.Type().Elem()))
		}
		if !v.IsNil() {
			visitLeaves(v.Elem(), path, shouldAllocate, visit)
		}
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		if shouldAllocate {
			v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		}
		for i := range v.Len() {
			visitLeaves(v.Index(i), fmt.Sprintf("%s[%d]", path, i), shouldAllocate, visit)
		}
	case kind == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		for field, value := range v.Fields() {
			visitLeaves(value, path+"."+field.Name, shouldAllocate, visit)
		}
	default:
		visit(path, v)
	}
}

// newFullState returns a valid State in which nearly every field has a distinct value other than zero.
func newFullState(isServer bool) *State {
	state, number := new(State), 100
	visitLeaves(reflect.ValueOf(state).Elem(), "", true, func(_ string, leaf reflect.Value) {
		switch number++; {
		case leaf.CanInt():
			leaf.SetInt(int64(number))
		case leaf.CanUint():
			leaf.SetUint(uint64(number))
		case leaf.Kind() == reflect.Bool:
			leaf.SetBool(true)
		case leaf.Kind() == reflect.Struct:
			leaf.Set(reflect.ValueOf(time.Now().Add(time.Duration(number) * time.Second)))
		default:
			leaf.Set(reflect.ValueOf(fmt.Sprint("text", number)).Convert(leaf.Type()))
		}
	})
	state.IsServer, state.Err, state.GoAway.Stage, state.Output.Queue = isServer, nil, "final", []StreamIndex{2, 1}
	state.Input.IsAwaitingClientPreface, state.Input.IsAwaitingSettings = isServer, !isServer
	state.Input.HPACKTable = append(appendInteger(nil, tableSizeUpdate, 5, 100), "\x40\x01a\x01b\x40\x02te\x01\n"...)
	for i := range state.Streams {
		makeStreamValid(&state.Streams[i], uint32(2*i+1), isServer)
	}
	open := &state.Streams[0]
	open.Err, open.IsPeerCancelled, open.Send.IsEndSent, open.Receive.IsEndReceived = nil, false, false, false
	return state
}

func makeStreamValid(s *StreamState, id uint32, isServer bool) {
	s.ID, s.Err, s.Receive.WindowSize = id, ExportError(ErrStreamRefused), initialWindow+int(id)
	for _, section := range append(s.Client.ResponseHeads, s.Receive.RequestHead, s.Receive.Trailers) {
		section.Status, section.Err, section.Fields[0].Name = 200, ExportError(message.ErrTooManyFields), []byte("Cookie")
	}
	if s.Client.Rejection = ExportError(errHeadRejected); isServer {
		s.Client = nil
	} else {
		s.Receive.RequestHead = nil
	}
}

// importWithSameLimits imports state with the limits that it has advertised.
func importWithSameLimits(state *State) (*Imported, error) {
	limits := testLimits
	limits.HeadSize, limits.MaxStreams, limits.ResponseTimeout = state.LocalSettings.HeadSize, state.LocalSettings.MaxStreams, state.LocalSettings.ResponseTimeout
	wire := memoryTransport{new(bytes.Buffer), new(bytes.Buffer), unlimitedOutput}
	return importState(state, wire, limits, func(*Stream) Waker { return noopWaker{} })
}

func newFailedState() *State {
	state := newFullState(false)
	state.Err, state.Input, state.Streams[0].Err = ExportError(errConnClosed), InputState{}, ExportError(errGoingAway)
	return state
}

// collectFields visits every struct of this package that is reachable from v. It records in isSet
// whether each field is nonzero in at least one instance of its struct.
func collectFields(v reflect.Value, isSet map[string]bool, visited map[uintptr]bool) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() && !visited[v.Pointer()] {
			visited[v.Pointer()] = true
			collectFields(v.Elem(), isSet, visited)
		}
	case reflect.Slice:
		for i := range v.Len() {
			collectFields(v.Index(i), isSet, visited)
		}
	case reflect.Struct:
		if v.Type().PkgPath() != reflect.TypeFor[Conn]().PkgPath() {
			return
		}
		for field, value := range v.Fields() {
			name := v.Type().Name() + "." + field.Name
			isSet[name] = isSet[name] || !value.IsZero()
			collectFields(value, isSet, visited)
		}
	default:
	}
}

// This test detects a new field of Conn, Stream or a nested struct that the import does not set.
// Import the field, or list it in transientFields. TestExport_ReturnsImportedState then checks that an
// imported field is also exported.
func TestImport_SetsEveryFieldThatIsNotTransient(t *testing.T) {
	isSet := map[string]bool{}
	for _, state := range []*State{newFullState(true), newFullState(false), newFailedState()} {
		imported, err := importWithSameLimits(state)
		expect.NoError(t, err)
		collectFields(reflect.ValueOf(imported.Conn), isSet, map[uintptr]bool{})
	}
	maps.DeleteFunc(isSet, func(_ string, isSet bool) bool { return isSet })
	expect.EqualSlices(t, "the fields that are not imported", slices.Sorted(maps.Keys(isSet)), slices.Sorted(maps.Keys(transientFields)))
}

func listLeaves(state *State) (leaves []string) {
	visitLeaves(reflect.ValueOf(state), "State", false, func(path string, leaf reflect.Value) {
		leaves = append(leaves, fmt.Sprint(path, "=", leaf))
	})
	return leaves
}

func expectRoundTrip(t *testing.T, label string, state *State) {
	t.Helper()
	imported, err := importWithSameLimits(state)
	expect.NoError(t, err)
	expectSameEvents(t, label, listLeaves(Export(imported.Conn)), listLeaves(state))
}

func TestExport_ReturnsImportedState(t *testing.T) {
	runForEachRole(t, func(t *testing.T, isServer bool) {
		state := newFullState(isServer)
		expectRoundTrip(t, "the full state", state)
		// Clear one flag at a time, to detect a flag that is copied from the wrong field.
		visitLeaves(reflect.ValueOf(state), "State", false, func(path string, leaf reflect.Value) {
			if leaf.Kind() == reflect.Bool && leaf.Bool() && path != "State.IsServer" {
				leaf.SetBool(false)
				expectRoundTrip(t, "without "+path, state)
				leaf.SetBool(true)
			}
		})
	})
	synctest.Test(t, func(t *testing.T) { expectRoundTrip(t, "the failed state", newFailedState()) })
}

func TestImport_RejectsInvalidState(t *testing.T) {
	for expected, corrupt := range map[string]func(s *State){
		`unknown GOAWAY stage "later"`: func(s *State) { s.GoAway.Stage = "later" },
		"LastStreamID 2147483648":      func(s *State) { s.LastStreamID = maxStreamID + 1 },
		"ResetIDs has 513 elements":    func(s *State) { s.ResetIDs = make([]uint32, maxRecentStreamIDs+1) },
		"invalid stream ID 0":          func(s *State) { s.Input.Block.StreamID = 0 },
		"UnreturnedWindow -1":          func(s *State) { s.Input.UnreturnedWindow = -1 },
		"HPACKTable":                   func(s *State) { s.Input.HPACKTable = []byte{incrementalIndexing} },
		"send queue":                   func(s *State) { s.Output.Queue[0] = 3 },
		"same ID":                      func(s *State) { s.Streams[1].ID = 1 },
		"ID 0 is even":                 func(s *State) { s.Streams[0].ID = 0 },
		"RequestHead or Client":        func(s *State) { s.Streams[0].Client = new(ClientStreamState) },
		"the stream has none":          func(s *State) { s.Err = ExportError(io.EOF) },
		"WindowSize 0":                 func(s *State) { s.Streams[0].Receive.WindowSize = 0 },
		"Window=-1":                    func(s *State) { s.Streams[0].Receive.Window = -1 },
		"chunk of the body is empty":   func(s *State) { s.Streams[0].Receive.Chunks[0] = nil },
		"neither a method":             func(s *State) { s.Streams[0].Receive.RequestHead = new(SectionState) },
		"name at index 0 is empty":     func(s *State) { s.Streams[0].Receive.Trailers.Fields[0].Name = nil },
	} {
		state := newFullState(true)
		corrupt(state)
		_, err := importWithSameLimits(state)
		expect.ErrorContains(t, err, "invalid HTTP/2 state", expected)
	}
	_, err := ImportClient(newFullState(true), nil, testLimits, noopWaker{})
	expect.ErrorContains(t, err, "IsServer is true, expected false")
}

func TestImport_ExtremeValuesCauseNoPanic(t *testing.T) {
	runForEachRole(t, func(t *testing.T, isServer bool) {
		state, importCount := newFullState(isServer), 0
		state.Input.IsAwaitingClientPreface, state.Input.IsAwaitingSettings, state.Input.Unread, state.Input.Block = false, false, nil, nil
		state.Output.IsWriteBlocked, state.Output.HasWriteFailed = false, false
		visitLeaves(reflect.ValueOf(state), "State", false, func(_ string, leaf reflect.Value) {
			if !leaf.CanInt() {
				return
			}
			defer leaf.SetInt(leaf.Int())
			for _, value := range []int64{-1 << 63, -1, 0, 1<<63 - 1} {
				leaf.SetInt(value)
				if imported, err := importWithSameLimits(state); err == nil {
					importCount++
					useAndClose(imported.Conn)
				}
			}
		})
		expect.Greater(t, "the number of accepted states", importCount, 100)
	})
}

func useAndClose(c *Conn) {
	for range 2 {
		_, _ = c.Step(time.Now())
		for _, s := range c.activeStreams {
			_, _ = s.Next()
			_ = s.Flush()
		}
	}
	for !c.IsIdle() {
		c.activeStreams[0].Close()
	}
	c.Close()
}

func TestErrorState_KeepsTextAndIdentity(t *testing.T) {
	targets := []error{
		ErrUnprocessed, ErrStreamRefused, ErrHTTP1Required, errGoingAway, ErrHeadTooLarge, errHeadRejected, errTrailersRejected,
		errContentLengthMismatch, ErrStreamCancelled, ResetError(0), io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, syscall.ENOBUFS,
	}
	codec := newStateCodec()
	for _, cause := range append([]error{os.NewSyscallError("read", syscall.ENOBUFS), message.NewTooLargeError(1), errHeadTimeout}, targets...) {
		for _, original := range []error{cause, fmt.Errorf("wrapped: %w", cause)} {
			restored := codec.copyState(t, &State{Err: ExportError(original)}).Err.Restore()
			expect.Equal(t, "the error", describeError(restored), describeError(original))
			for _, target := range targets {
				expect.Equal(t, fmt.Sprintf("errors.Is(%q, %q)", original, target), errors.Is(restored, target), errors.Is(original, target))
			}
		}
	}
	expect.NoError(t, ExportError(nil).Restore())
}
