package proxy

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/ebbgate/ebbgate/proxy/byterange"
	"github.com/ebbgate/ebbgate/proxy/message"
)

var errRangeMismatch = errors.New("the range response does not continue the truncated body")

// rangeResume is the state for completing a truncated GET response with a range
// request to another upstream.
type rangeResume struct {
	metadata     *byterange.Metadata      // describes the response that the client is receiving; nil if that response cannot be resumed
	remaining    byterange.RemainingRange // the range last requested
	relayedBytes int64                    // body bytes that finished attempts have relayed

	wasRequested bool // some attempt has used a range request
	isPending    bool // the current attempt is a range request whose response has not been accepted
}

// isResumable reports whether a response to req could be continued by a range request. responseKinds
// has a bit for each kind of header field that the response contains.
func isResumable(req *message.Request, responseKinds message.Kinds) bool {
	return responseKinds&byterange.ValidatorHeaders != 0 && req.Length == 0 && string(req.Method) == http.MethodGet
}

// findRemainingRange returns the range that the client lacks, and whether it can be
// requested. downloadOffset is the current relay's offset in the body.
func (r *rangeResume) findRemainingRange(downloadOffset int64) (byterange.RemainingRange, bool) {
	if r.metadata == nil {
		return byterange.RemainingRange{}, false
	}
	return r.metadata.GetRemainingRange(max(r.relayedBytes, downloadOffset))
}

// prepareRangeRequest turns x.request into a request for the rest of the response.
func (x *exchange) prepareRangeRequest() {
	r := &x.rangeResume
	if r.isPending {
		return // the previous attempt relayed nothing, so the request is still correct
	}
	x.attempt.relay.Download.Unsplice() // moves the splice pipe's bytes to the client's write buffer, so the range starts after them
	r.relayedBytes, r.wasRequested, r.isPending = x.attempt.relay.Download.ReadBytes(), true, true
	r.remaining, _ = r.findRemainingRange(r.relayedBytes) // collectRequestFacts has verified that the range exists
	r.remaining.SetRangeHeaders(&x.request)
	x.body.Begin(x.client, 0, x.server.replayQuota, x.waiter) // re-enables replay, which runRelay disabled; a retry requires it even for an empty body
	x.responder.flushBody()
}

// startRangeRelay continues the client's response with the body of x.response,
// if that is exactly the requested range.
func (x *exchange) startRangeRelay() *failure {
	r := &x.attempt.relay
	if err := x.rangeResume.remaining.ValidateResponse(&x.response); err != nil {
		return &failure{kindIncompleteResponse, fmt.Errorf("%w: %w", errRangeMismatch, err)}
	}
	x.rangeResume.isPending = false
	x.failovers.confirm(&x.record)
	r.ResumeDownload(x.attempt.stream, x.client, x.rangeResume.relayedBytes, x.response.Length, x.waiter)
	if x.compressor.IsActive() {
		r.CompressDownload(&x.compressor)
	}
	x.enterPhase(phaseRelaying)
	return nil
}
