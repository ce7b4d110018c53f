package assets

import (
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/testenv/expect"
	"github.com/ebbgate/ebbgate/testenv/tasktest"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	hashedPath    = "/assets/index-BxYz12ab.js"
	testRetention = time.Hour
)

// parseFields parses header lines that are separated by "|".
func parseFields(text string) (fields message.Fields) {
	for line := range strings.SplitSeq(text, "|") {
		if name, value, isFound := strings.Cut(line, ": "); isFound {
			fields.Append([]byte(name), []byte(value), message.KindOf([]byte(name)))
		}
	}
	return fields
}

func formatFields(fields message.Fields) string {
	var lines []string
	for _, f := range fields {
		lines = append(lines, string(f.Name)+": "+string(f.Value))
	}
	return strings.Join(lines, "|")
}

// chunkSource yields its chunks, and then err.
type chunkSource struct {
	chunks []string
	err    error
}

func (s *chunkSource) Next() ([]byte, error) {
	if len(s.chunks) == 0 {
		return nil, s.err
	}
	chunk := s.chunks[0]
	s.chunks = s.chunks[1:]
	return []byte(chunk), nil
}

func (s *chunkSource) Trailers() message.Fields { return nil }

func readSource(source message.Source) (string, error) {
	var body strings.Builder
	for {
		chunk, err := source.Next()
		if err != nil {
			return body.String(), err
		}
		body.Write(chunk)
	}
}

// fakePool is a Pool with one member.
type fakePool struct {
	mu         sync.Mutex
	lastChange time.Time
	state      upstream.DeployState
	member     config.Address
}

func newFakePool() *fakePool { return &fakePool{member: config.Address{Host: "127.0.0.1", Port: 3000}} }

func (p *fakePool) LastChange() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastChange
}

func (p *fakePool) GetDeployState() upstream.DeployState {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state
}

func (p *fakePool) ListMembers() []config.Address {
	p.mu.Lock()
	defer p.mu.Unlock()
	return []config.Address{p.member}
}

// storeFixture is one process's Store. Tests run it in virtual time.
type storeFixture struct {
	*Store
	t    *testing.T
	fake *fakePool
}

func openStoreFixture(t *testing.T, path string, maxSize int64, pool *fakePool) *storeFixture {
	cfg := &config.Assets{Retention: testRetention, MaxSize: maxSize}
	f := &storeFixture{newStore(cfg, pool, path, new(memoryBudget), nil, hclog.NewNullLogger()), t, pool}
	f.runSweep()
	return f
}

func newStoreFixture(t *testing.T, maxSize int64) *storeFixture {
	return openStoreFixture(t, t.TempDir(), maxSize, newFakePool())
}

// openInOtherProcess returns another Store for the same directory.
func (f *storeFixture) openInOtherProcess(pool *fakePool) *storeFixture {
	return openStoreFixture(f.t, string(f.directory), f.cfg.MaxSize, pool)
}

func (f *storeFixture) runSweep() {
	f.writer.requestSweep()
	f.writer.waitUntilIdle(nil)
}

// changePool changes the pool's member and sets its deploy state. It sleeps before and after, so that
// no other event has the same time as the change.
func (f *storeFixture) changePool(state upstream.DeployState) {
	time.Sleep(time.Second)
	f.fake.mu.Lock()
	f.fake.lastChange, f.fake.state = time.Now(), state
	f.fake.member.Port++
	f.fake.mu.Unlock()
	time.Sleep(time.Second)
}

// newRequest returns a request for a target, which may start with a host.
func newRequest(target, fields string) *Request {
	host, path, _ := strings.Cut(target, "/")
	return &Request{Host: []byte(host), Target: []byte("/" + path), Fields: parseFields(fields), StartTime: time.Now()}
}

func (f *storeFixture) startRecording(req *Request, responseFields string, length int64) *Recorder {
	return f.ObserveResponse(req, &message.Response{Status: 200, Fields: parseFields(responseFields), Length: length}, tasktest.DirectWaiter{})
}

// passResponse passes a response through the store, and reports whether it was recorded.
func (f *storeFixture) passResponse(req *Request, responseFields, body string) (isRecorded bool) {
	f.t.Helper()
	defer f.writer.waitUntilIdle(nil)
	recorder := f.startRecording(req, responseFields, int64(len(body)))
	if recorder == nil {
		return false
	}
	defer recorder.Close()
	recorder.Attach(&chunkSource{[]string{body}, io.EOF}, f.fake.ListMembers())
	passed, _ := readSource(recorder)
	expect.EqualBytes(f.t, "the forwarded body", passed, body)
	return true
}

func (f *storeFixture) passAsset(target, body string) (isRecorded bool) {
	f.t.Helper()
	return f.passResponse(newRequest(target, ""), "", body)
}

// expectCopy expects that a miss is answered with expectedBody. An empty expectedBody means no copy.
func (f *storeFixture) expectCopy(target, requestFields, expectedBody string) {
	f.t.Helper()
	req, body := newRequest(target, requestFields), ""
	if c := f.OpenCopy(req, tasktest.DirectWaiter{}); c != nil {
		defer c.Close()
		c.BuildResponse(req)
		body, _ = readSource(c)
	}
	f.writer.waitUntilIdle(nil)
	expect.EqualBytes(f.t, "the copy of "+target+" for "+requestFields, body, expectedBody)
}

func (f *storeFixture) listFiles() []string {
	f.t.Helper()
	names, err := f.directory.listCopyFiles()
	expect.NoError(f.t, err)
	return names
}
