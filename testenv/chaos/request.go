package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/coder/websocket"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/loadgen"
)

// defaultTimeout is longer than any delay that a fault can cause.
const defaultTimeout = 30 * time.Second

// An outcome is how a request ended for its client.
type outcome string

const (
	outcomeComplete      outcome = "complete"
	outcomeRefused       outcome = "connection refused"
	outcomeNoResponse    outcome = "no response"
	outcomeBadGateway    outcome = "502"
	outcomeUnavailable   outcome = "503"
	outcomeMissingScript outcome = "missing script"
	outcomeAborted       outcome = "visibly aborted"
	outcomeReconnect     outcome = "asked to reconnect"
	outcomeTruncated     outcome = "truncated, but looked complete"
	outcomeWrongResponse outcome = "wrong response"
	outcomeTimedOut      outcome = "timed out"
)

// A result is what the client observed of one request.
type result struct {
	interval
	dialInterval    interval  // the dial of its connection, which may have been for an earlier request
	lastSuccessTime time.Time // the start time of the connection's last successful request, or else of its dial
	transport
	responseHead
	outcome outcome
	err     error
}

// responseHead has the values of a response's headers. Each is empty if the header is absent.
type responseHead struct {
	pageScriptName           string // the script that the response names, if it is a page
	revision, echoedRevision string // the config revisions whose rules applied to the response and to the request
}

// getConnInterval returns the interval in which a fault may have broken the request's connection.
func (r result) getConnInterval() interval { return interval{r.lastSuccessTime, r.end} }

func (client *clientConn) sendRequest(spec requestSpec) result {
	ctx, cancel := context.WithTimeout(context.Background(), defaultTimeout)
	defer cancel()
	r := result{start: time.Now(), transport: client.transport}
	for shouldSend := true; shouldSend; {
		c, err := client.connect(ctx)
		switch r.dialInterval, r.lastSuccessTime = c.dialInterval, *c.lastSuccessTime.Load(); {
		case errors.Is(err, syscall.ECONNREFUSED):
			r.outcome, r.err = outcomeRefused, err
		case err != nil:
			r.outcome, r.err = outcomeNoResponse, err
		case spec.Framing == framingWebSocket:
			r.outcome, r.err = client.runWebSocket(ctx, c, spec)
		default:
			r.outcome, r.err = client.roundTrip(ctx, c, spec, &r.responseHead)
		}
		if r.outcome == outcomeComplete {
			c.lastSuccessTime.Store(new(r.start))
		}
		if client.closesAfterRequest || r.outcome != outcomeComplete {
			client.close()
		}
		shouldSend = r.outcome == outcomeNoResponse && isUnwrittenError(r.err)
	}
	if r.end = time.Now(); ctx.Err() != nil {
		r.outcome = outcomeTimedOut
	}
	return r
}

// isUnwrittenError reports whether net/http discarded the connection before it wrote the request.
// net/http discards a connection after GOAWAY. It also does so if its write goroutine takes over 50 ms
// to confirm that the previous request was written. These errors have no exported type, so the text is
// matched.
func isUnwrittenError(err error) bool {
	text := fmt.Sprint(err)
	return strings.Contains(text, "http2: client conn not usable") || strings.Contains(text, "persistConn.readLoop exiting")
}

func (client *clientConn) buildRequestHead(spec requestSpec) (url string, header http.Header) {
	text, _ := json.Marshal(spec) // cannot fail for strings and numbers
	return fmt.Sprintf("%s://%s%s", client.getScheme(), client.addr, spec.getPath()), http.Header{specHeader: {string(text)}, "X-Request-Id": {spec.ID}}
}

func (client *clientConn) roundTrip(ctx context.Context, c *connection, spec requestSpec, head *responseHead) (outcome, error) {
	url, header := client.buildRequestHead(spec)
	request, err := http.NewRequestWithContext(ctx, spec.Method, url, nil)
	if err != nil {
		return outcomeWrongResponse, err
	}
	if spec.Framing == framingEvents {
		header.Set("Accept", "text/event-stream")
	}
	if spec.Encoding != "" {
		header.Set("Accept-Encoding", string(spec.Encoding))
	}
	request.Header, request.Close = header, client.closesAfterRequest
	body := spec.buildRequestBody()
	if len(body) > 0 {
		request.Body = io.NopCloser(spec.RequestBody.newPacedReader(body))
	}
	switch spec.Framing {
	case framingLength:
		request.ContentLength = int64(len(body))
	case framingGRPC:
		header.Set("Content-Type", "application/grpc")
		header.Set("TE", "trailers")
	}
	response, err := c.RoundTrip(request)
	if err != nil {
		return outcomeNoResponse, err
	}
	if response.Close {
		defer client.close()
		if !client.closesAfterRequest && response.StatusCode == http.StatusOK {
			client.reportClose(c, "Connection: close in the response to "+spec.ID)
		}
	}
	defer response.Body.Close()
	*head = responseHead{response.Header.Get(scriptHeader), response.Header.Get(revisionHeader), response.Header.Get(echoedRevisionHeader)}
	if spec.Kind == kindScript && isMissingScript(response) {
		return outcomeMissingScript, fmt.Errorf("%s of type %s", response.Status, response.Header.Get("Content-Type"))
	}
	if response.StatusCode != http.StatusOK || response.Header.Get("Grpc-Status") != "" {
		return classifyErrorResponse(response)
	}
	return spec.checkResponse(response, spec.buildResponseBody(body))
}

// grpcUnavailable is the gRPC status for 502, 503 and an aborted response.
const grpcUnavailable = "14"

func classifyErrorResponse(response *http.Response) (outcome, error) {
	cause, isGRPCUnavailable := response.Header.Get("Proxy-Status"), response.Header.Get("Grpc-Status") == grpcUnavailable
	err := fmt.Errorf("%s (%s)", response.Status, cause)
	switch {
	case response.StatusCode == http.StatusServiceUnavailable, isGRPCUnavailable && strings.Contains(cause, "destination_unavailable"):
		return outcomeUnavailable, err
	case response.StatusCode == http.StatusBadGateway, isGRPCUnavailable:
		return outcomeBadGateway, err
	default:
		return outcomeWrongResponse, err
	}
}

// checkResponse reads the body of response, and compares it with expected.
func (s requestSpec) checkResponse(response *http.Response, expected []byte) (outcome, error) {
	chunkSize := s.ResponseBody.getFramedChunkSize(expected)
	if actual := encoding(response.Header.Get("Content-Encoding")); actual != s.Encoding {
		return outcomeWrongResponse, fmt.Errorf("encoding %q, expected %q", actual, s.Encoding)
	}
	received := bytes.NewBuffer(make([]byte, 0, len(expected)+bytes.MinRead))
	_, err := received.ReadFrom(&pacedReader{Reader: response.Body, pause: s.ReadPause, chunkSize: chunkSize, remainingBytes: chunkSize})
	actual, decodeErr := s.Encoding.decode(received.Bytes())
	status, sizeErr := response.Trailer.Get("Grpc-Status"), fmt.Errorf("%d of %d bytes", len(actual), len(expected))
	switch {
	case !bytes.HasPrefix(expected, actual):
		return outcomeWrongResponse, fmt.Errorf("other content, in %w", sizeErr)
	case decodeErr != nil && !errors.Is(decodeErr, io.ErrUnexpectedEOF):
		return outcomeWrongResponse, fmt.Errorf("%w after %w", decodeErr, sizeErr)
	case err != nil:
		return outcomeAborted, fmt.Errorf("%w after %w", err, sizeErr)
	case decodeErr != nil:
		return outcomeTruncated, fmt.Errorf("an incomplete %s stream after %w", s.Encoding, sizeErr)
	case s.Framing == framingGRPC && status == grpcUnavailable:
		return outcomeAborted, fmt.Errorf("UNAVAILABLE after %w", sizeErr)
	case s.Framing == framingGRPC && status != "0":
		return outcomeWrongResponse, fmt.Errorf("gRPC status %q after %w", status, sizeErr)
	case len(actual) == len(expected):
		return outcomeComplete, nil
	case s.Framing == framingEvents && len(actual)%chunkSize == 0:
		return outcomeReconnect, sizeErr
	default:
		return outcomeTruncated, sizeErr
	}
}

// runWebSocket sends the chunks of spec.ResponseBody as WebSocket messages, and checks their echoes.
func (client *clientConn) runWebSocket(ctx context.Context, c *connection, spec requestSpec) (outcome, error) {
	url, header := client.buildRequestHead(spec)
	conn, response, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: &http.Client{Transport: c}, HTTPHeader: header})
	switch {
	case err != nil && response != nil:
		return classifyErrorResponse(response)
	case err != nil:
		return outcomeNoResponse, err
	}
	defer conn.CloseNow()
	messages := spec.buildResponseBody(nil)
	for message := range slices.Chunk(messages, spec.ResponseBody.getFramedChunkSize(messages)) {
		time.Sleep(spec.ResponseBody.Pause)
		switch err := loadgen.CheckEcho(ctx, conn, string(message)); {
		case errors.Is(err, loadgen.ErrEchoMismatch):
			return outcomeWrongResponse, err
		case websocket.CloseStatus(err) == websocket.StatusGoingAway:
			return outcomeReconnect, err
		case websocket.CloseStatus(err) != -1:
			return outcomeTruncated, err
		case err != nil:
			return outcomeAborted, err
		}
	}
	return outcomeComplete, nil
}
