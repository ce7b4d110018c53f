package http1

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/transport"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

// exchangeScript describes the exchanges on one client connection and one upstream connection.
type exchangeScript struct {
	requests, responses string
	secondResponse      string // arrives after the first exchange
	probeCount          int    // calls of ProbePeer before the response head; one more precedes each chunk
	discardsResponse    bool   // the first final head is replaced by a 502
	requiresKeepAlive   bool
	expectedOutput      string // a part of the bytes that the client receives
}

// scriptRunner forwards the exchanges of a script, and logs every result of the two connections.
type scriptRunner struct {
	exchangeScript
	t                *testing.T
	client, upstream *scriptedTransport
	in               *ServerConn
	out              *ClientConn
	log              strings.Builder
	handOver         func(*scriptRunner) // called after each step; may be nil
}

func newScriptRunner(t *testing.T, script exchangeScript, readSize int) *scriptRunner {
	r := &scriptRunner{exchangeScript: script, t: t}
	r.client = &scriptedTransport{input: []byte(expandCRLF(script.requests)), readSize: readSize}
	r.upstream = &scriptedTransport{input: []byte(expandCRLF(script.responses)), readSize: readSize}
	r.openConns(testHeadLimit)
	return r
}

func (r *scriptRunner) openConns(headLimit int) {
	r.in, r.out = new(ServerConn), new(NewClientConn(r.upstream, headLimit))
	r.in.Init(r.client, headLimit, r.client)
}

// replaceConns exports both connections, and imports them with headLimit.
func (r *scriptRunner) replaceConns(headLimit int) {
	states := expect.GobRoundTrip(r.t, [2]State{r.in.Export(), r.out.Export()})
	expect.NoError(r.t, errors.Join(states[0].Validate(), states[1].Validate()))
	r.openConns(headLimit)
	r.in.Import(&states[0])
	r.out.Import(&states[1])
}

// runStep repeats call while it returns ErrWouldBlock.
func (r *scriptRunner) runStep(call func() error) error {
	return retryUntilReady(func() error {
		err := call()
		if r.handOver != nil {
			r.handOver(r)
		}
		fmt.Fprintln(&r.log, err, r.in.SentBytes(), r.out.SentBytes(), r.client.resetsOnClose, r.upstream.resetsOnClose, r.client.isWriteClosed, r.upstream.isWriteClosed)
		return err
	})
}

func (r *scriptRunner) runAction(action func()) {
	expect.NoError(r.t, r.runStep(func() error { action(); return nil }))
}

// forwardBody copies a body from the source to the sink. Its parameters are functions, because each
// step may replace the connections.
func (r *scriptRunner) forwardBody(getSink func() message.Sink, getSource func() message.Source) {
	for isEnded := false; !isEnded; {
		if r.probeCount > 0 && r.in.hasResponded {
			r.runAction(func() { r.in.ProbePeer() })
		}
		err := r.runStep(func() error {
			chunk, err := getSource().Next()
			_ = getSink().Write(chunk) // Flush returns the same error
			return err
		})
		if isEnded = err != nil; isEnded {
			expect.ErrorIs(r.t, err, io.EOF)
			r.runAction(func() { getSink().End(getSource().Trailers()) })
		}
		expect.NoError(r.t, r.runStep(func() error { return getSink().Flush() }))
	}
}

func (r *scriptRunner) forwardUpload() {
	r.forwardBody(func() message.Sink { return r.out }, func() message.Source { return r.in })
}

func (r *scriptRunner) forwardResponse() {
	for range r.probeCount {
		r.runAction(func() { r.in.ProbePeer() })
	}
	resp := message.Response{Status: 100}
	for resp.IsInterim() {
		expect.NoError(r.t, r.runStep(func() error { return r.in.Flush() }))
		expect.NoError(r.t, r.runStep(func() error { return r.out.ReadHead(&resp) }))
		r.runAction(func() { r.in.WriteHead(&resp) })
	}
	if r.discardsResponse {
		r.runAction(func() { expect.True(r.t, "DiscardResponse", r.in.DiscardResponse()) })
		r.runAction(func() { r.in.WriteHead(&message.Response{Status: 502, Length: message.UnknownLength}) })
	}
	r.forwardBody(func() message.Sink { return r.in }, func() message.Source { return r.out })
	expect.False(r.t, "DiscardResponse after the response", r.in.DiscardResponse())
	if resp.Upgrade != nil {
		r.forwardUpload()
	}
}

// runExchanges returns the log, followed by the bytes that each peer has received.
func (r *scriptRunner) runExchanges() string {
	for action := KeepOpen; action == KeepOpen && r.runStep(func() error { return r.in.PollRequest() }) == nil; {
		var req message.Request
		expect.NoError(r.t, r.runStep(func() error { return r.in.ReadRequest(&req) }))
		if r.requiresKeepAlive {
			r.in.RequireKeepAlive()
		}
		r.runAction(func() { r.out.WriteHead(&req) })
		if !r.requiresKeepAlive {
			r.forwardUpload()
		}
		r.forwardResponse()
		r.runAction(func() {
			action = r.in.Finish()
			isReusable, keepAliveTimeout := r.out.Finish()
			fmt.Fprintln(&r.log, action, isReusable, keepAliveTimeout)
		})
		r.upstream.input = []byte(expandCRLF(r.secondResponse))
	}
	return r.log.String() + r.upstream.output.String() + r.client.output.String()
}

const (
	bodilessRequest = "GET / HTTP/1.1|Host: a||"
	lengthResponse  = "HTTP/1.1 200 OK|Content-Length: 2|Keep-Alive: timeout=5||ok"
	chunkedBody     = "Transfer-Encoding: chunked||3;x=y|one|3|two|0|Sum: 12|Other: 34||"
	chunkedResponse = "HTTP/1.1 200 OK|" + chunkedBody
)

func TestImport_ContinuesAfterEveryStep(t *testing.T) {
	for name, script := range map[string]exchangeScript{
		"pipelined requests": {requests: bodilessRequest + "||" + bodilessRequest, responses: lengthResponse, secondResponse: chunkedResponse, expectedOutput: "okHTTP/1.1 200"},
		"trailers":           {requests: "POST / HTTP/1.1|Host: a|" + chunkedBody, responses: chunkedResponse, expectedOutput: "0|Sum: 12|Other: 34||"},
		"interim responses": {
			requests:  "PUT / HTTP/1.1|Host: a|Expect: 100-continue|Content-Length: 4||body",
			responses: "HTTP/1.1 100 Continue||HTTP/1.1 103 Early Hints|Link: a| b||" + lengthResponse, probeCount: 2, expectedOutput: "Link: a   b||HTTP/1.1 200",
		},
		"HEAD":                {requests: "HEAD / HTTP/1.1|Host: a||" + bodilessRequest, responses: "HTTP/1.1 200 OK|Content-Length: 9||", secondResponse: lengthResponse, expectedOutput: "9||HTTP/1.1"},
		"HTTP/1.0":            {requests: "GET / HTTP/1.0||", responses: "HTTP/1.1 103 Early Hints||" + chunkedResponse, expectedOutput: "close||onetwo"},
		"HTTP/1.0 keep-alive": {requests: "GET / HTTP/1.0|Connection: keep-alive||", responses: lengthResponse, expectedOutput: "Connection: keep-alive"},
		"until close":         {requests: bodilessRequest, responses: "HTTP/1.1 200 OK||x", expectedOutput: "1|x|0||"},
		"upgrade": {
			requests:  "GET / HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: echo||upload",
			responses: "HTTP/1.1 101 Switching|Connection: Upgrade|Upgrade: echo||download", expectedOutput: "echo||download",
		},
		"probes":             {requests: bodilessRequest + bodilessRequest, responses: chunkedResponse, secondResponse: chunkedResponse, probeCount: 12, expectedOutput: "|0|Sum: 12"},
		"discarded response": {requests: bodilessRequest, responses: chunkedResponse, probeCount: 3, discardsResponse: true, expectedOutput: "HTTP/1.1 502"},
		"required keep-alive": {
			requests: "PUT / HTTP/1.1|Host: a|Content-Length: 4||", responses: "HTTP/1.1 401 No|Content-Length: 0||",
			requiresKeepAlive: true, expectedOutput: "Content-Length: 0||",
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, readSize := range readSizes {
				expected := newScriptRunner(t, script, readSize).runExchanges()
				expect.Contains(t, expected, expandCRLF(script.expectedOutput))
				runner := newScriptRunner(t, script, readSize)
				runner.handOver = func(r *scriptRunner) { r.replaceConns(testHeadLimit) }
				expect.EqualBytes(t, fmt.Sprint("the log with read size ", readSize), runner.runExchanges(), expected)
			}
		})
	}
}

func TestImport_LowerHeadLimitAppliesFromNextRequest(t *testing.T) {
	const lowerLimit = 100
	largeField := "Large: " + strings.Repeat("x", lowerLimit) + "|"
	request := "POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||0|" + largeField + "|"
	r := newScriptRunner(t, exchangeScript{requests: request + request, responses: "HTTP/1.1 204 No Content|" + largeField + "|"}, 7)
	var req message.Request
	expect.NoError(t, r.runStep(func() error { return r.in.ReadRequest(&req) }))
	r.out.WriteHead(&req)

	r.handOver = func(r *scriptRunner) { r.replaceConns(lowerLimit) }
	r.forwardUpload()
	r.forwardResponse()
	expect.Equal(t, "close action", r.in.Finish(), KeepOpen)

	expect.NoError(t, r.runStep(func() error { return r.in.ReadRequest(&req) }))
	expect.ErrorContains(t, r.runStep(func() error { _, err := r.in.Next(); return err }), "larger than limits.head, 100 bytes")
}

// The trailers point into a pooled buffer, which another connection may use after Finish.
func TestExport_OmitsTrailersOfFinishedExchange(t *testing.T) {
	r := newScriptRunner(t, exchangeScript{requests: "POST / HTTP/1.1|Host: a|" + chunkedBody, responses: chunkedResponse}, transport.SmallBufferSize)
	r.runExchanges()
	expect.Len(t, "request trailers", r.in.Export().Trailers, 0)
	expect.Len(t, "response trailers", r.out.Export().Trailers, 0)
}

func TestState_ValidateNamesInvalidField(t *testing.T) {
	for expected, state := range map[string]State{
		"Reading=4":                {Reading: framingUntilClose + 1},
		"ChunkLeft=-1":             {ChunkLeft: -1},
		"SentPrefixBytes=10":       {SentPrefixBytes: 10},
		"CheckpointPrefixBytes=10": {CheckpointPrefixBytes: 10},
		"BlankBytes=17":            {BlankBytes: maxBlankBytes + 1},
		"index 0 is empty":         {Trailers: make([]message.FieldState, 1)},
	} {
		expect.ErrorContains(t, state.Validate(), expected)
	}
}
