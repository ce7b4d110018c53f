package proxy

import (
	"fmt"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/fdtable"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// A corruption replaces one value inside a group.
type corruption struct {
	path                string
	target, replacement reflect.Value
}

// listReplacements returns extreme values for v, which is not a struct.
func listReplacements(v reflect.Value) []reflect.Value {
	t := v.Type()
	switch {
	case v.CanInt():
		return []reflect.Value{reflect.ValueOf(-1).Convert(t), reflect.ValueOf(uint64(1)<<(t.Bits()-1) - 1).Convert(t), reflect.Zero(t)}
	case v.CanUint():
		return []reflect.Value{reflect.ValueOf(-1).Convert(t), reflect.Zero(t)}
	case v.Kind() == reflect.Bool:
		return []reflect.Value{reflect.ValueOf(!v.Bool()).Convert(t)}
	case v.Kind() == reflect.String:
		return []reflect.Value{reflect.ValueOf("unknown").Convert(t), reflect.Zero(t)}
	case v.Kind() == reflect.Pointer:
		return []reflect.Value{reflect.New(t.Elem()), reflect.Zero(t)}
	case v.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Pointer: // gob cannot decode a nil element
		return []reflect.Value{reflect.MakeSlice(t, 1, 1), reflect.AppendSlice(v.Slice3(0, v.Len(), v.Len()), v), reflect.Zero(t)}
	default:
		return nil
	}
}

// listCorruptions returns the corruptions of v and of every value inside it. It omits upstream addresses,
// so that a retry connects only to the test's upstream.
func listCorruptions(path string, v reflect.Value) (corruptions []corruption) {
	if !v.CanSet() || v.Type() == reflect.TypeFor[config.Address]() {
		return nil
	}
	for _, replacement := range listReplacements(v) {
		if !reflect.DeepEqual(replacement.Interface(), v.Interface()) {
			corruptions = append(corruptions, corruption{path, v, replacement})
		}
	}
	switch {
	case v.Kind() == reflect.Pointer && !v.IsNil():
		corruptions = append(corruptions, listCorruptions(path, v.Elem())...)
	case v.Kind() == reflect.Slice && v.Len() > 0:
		corruptions = append(corruptions, listCorruptions(path+"[0]", v.Index(0))...)
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			corruptions = append(corruptions, listCorruptions(path+"."+field.Name, value)...)
		}
	}
	return corruptions
}

// importCorruptGroups imports a copy of transfer's group for each corruption. Each copy has new sockets,
// whose peers close after the import. It returns the number of imports that failed.
func (f *handoverFixture) importCorruptGroups(transfer *Transfer) (errorCount int) {
	t := f.t
	encoder, types, err := handover.NewEncoder()
	expect.NoError(t, err)
	decoder, err := handover.NewDecoder(types)
	expect.NoError(t, err)
	for _, c := range listCorruptions("Group", reflect.ValueOf(transfer.Group).Elem()) {
		original := reflect.ValueOf(c.target.Interface())
		c.target.Set(c.replacement)
		encoded, err := encoder.Encode(transfer.Group)
		c.target.Set(original)
		expect.NoError(t, err)
		group, err := decoder.Decode(encoded)
		expect.NoError(t, err)

		fds, peerFDs := new(fdtable.Table), []int{}
		for range transfer.FDs.List() {
			pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
			expect.NoError(t, err)
			expect.NoError(t, unix.SetNonblock(pair[0], true))
			fds.Add(pair[0])
			peerFDs = append(peerFDs, pair[1])
		}
		description := fmt.Sprintf("%s = %.40v", c.path, c.replacement)
		if f.server.ImportGroup(group, fds) != nil {
			errorCount++
		}
		socket.CloseAll(peerFDs)
		for deadline := time.Now().Add(handoverTestTimeout); f.server.Stats().ConnectionCount > 0; time.Sleep(50 * time.Microsecond) {
			if time.Now().After(deadline) {
				t.Fatalf("with %s, a connection stays open after its peer has closed", description)
			}
		}
	}
	return errorCount
}

func TestImportGroup_NeverPanicsOnCorruptState(t *testing.T) {
	sendHTTP1 := func(request, expectedResponse string) func(f *handoverFixture) {
		return func(f *handoverFixture) {
			conn, err := net.Dial("tcp", f.listener.Addr().String())
			expect.NoError(f.t, err)
			f.t.Cleanup(func() { conn.Close() })
			expect.NoError(f.t, conn.SetDeadline(time.Now().Add(handoverTestTimeout)))
			_, err = conn.Write([]byte(request))
			expect.NoError(f.t, err)
			for received, buffer := "", make([]byte, 1024); !strings.Contains(received, expectedResponse); {
				count, err := conn.Read(buffer)
				expect.NoError(f.t, err)
				received += string(buffer[:count])
			}
		}
	}
	const uploadHead = "PUT / HTTP/1.1\r\nHost: app\r\nTransfer-Encoding: chunked\r\n"
	for name, openConn := range map[string]func(f *handoverFixture){
		"gRPC call":         func(f *handoverFixture) { f.startCalls(1, 1) },
		"relaying":          sendHTTP1(uploadHead+"\r\n5\r\nline\n\r\n", "line"),
		"awaiting response": sendHTTP1(uploadHead+"Expect: 100-continue\r\n\r\n", "100 Continue"),
		"between requests":  sendHTTP1("GET / HTTP/1.1\r\nHost: app\r\n\r\nGET /", "200 OK"),
	} {
		t.Run(name, func(t *testing.T) {
			f := newHandoverFixture(t)
			openConn(f)
			transfers := newTransferQueue()
			f.startGeneration().StartHandover(func(transfer *Transfer) { transfers <- transfer })
			transfer := <-transfers
			defer transfer.Commit()
			expect.Greater(t, "the number of corrupt groups that were refused", f.importCorruptGroups(transfer), 0)
		})
	}
}
