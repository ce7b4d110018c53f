package proxy

import (
	"net/http"
	"time"

	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/proxy/assets"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// failAssetMiss ends the retry loop after a response has been discarded because it lacks the asset.
// assetExchange.finish then chooses what to send.
var failAssetMiss = newFailure(kindInternal, "the upstream does not have the asset")

// assetExchange is the state of an exchange that copies an asset to the store, or that recovers from a
// miss. A miss is a response which shows that the upstream does not have the asset.
type assetExchange struct {
	x            *exchange
	recorder     *assets.Recorder // nil unless the current response is being recorded
	retainedCopy *assets.Copy     // nil unless the store has a copy of the missing asset
	firstMiss    *assets.Miss     // nil unless another release has been asked
	missDeadline time.Time        // for the body of firstMiss
	hasClaim     bool             // ReleaseSelector.ClaimOtherRelease succeeded, so the retry loop must run again
}

func getOrCreateAssetExchange(x *exchange) *assetExchange {
	if x.asset == nil {
		x.asset = &assetExchange{x: x}
	}
	return x.asset
}

// checkAssetResponse is called with the final response head of an asset request. If it returns
// failAssetMiss, it has discarded the response and released the lease. It may also enter phaseSavingMiss.
func checkAssetResponse(x *exchange) *failure {
	isMiss := assets.IsMiss(&x.response)
	if a := x.asset; a != nil {
		a.close() // an earlier attempt may have failed before the client received anything
		if a.firstMiss != nil {
			if f := a.checkOtherRelease(isMiss); f != nil || isMiss {
				return f
			}
		}
	}
	if isMiss {
		return handleAssetMiss(x)
	}
	observeAsset(x)
	return nil
}

func describeAssetRequest(x *exchange) assets.Request {
	req := assets.Request{
		Host: x.request.Host, Target: x.request.Target, Fields: x.request.Fields, IsHead: string(x.request.Method) == http.MethodHead,
		StartTime: x.record.Start, Upstream: x.lease.Upstream(), Listeners: x.route.Listeners, AffinityCookies: x.server.options.Assets.GetAffinityCookies(),
		UpstreamTarget: x.request.Target, RouteHeaders: x.route.RequestHeaders.Add,
		IsTLS: x.peer.tls != nil, HasConnectionCredentials: x.auth.isPrivate || x.peer.tls != nil && len(x.peer.tls.clientChain) > 0 && !x.peer.IsTrusted,
	}
	// strip_path or a header rule may have changed the request. In that case x.record has the original
	// host and target.
	if x.record.Host != nil {
		req.Host = x.record.Host
	}
	if x.record.Target != nil {
		req.Target = x.record.Target
	}
	return req
}

// observeAsset starts to record the response if the pool's store needs it.
func observeAsset(x *exchange) {
	store, stream := x.server.options.Assets.GetStore(x.pool.Name), x.attempt.stream
	// A preview's response is not retained, because the copy would reach clients that do not have the
	// preview link.
	if store == nil || upstreamconn.IsCloseDelimited(stream) || x.lease.Releases().IsPreview() {
		return
	}
	req := describeAssetRequest(x)
	if recorder := store.ObserveResponse(&req, &x.response, x.waiter); recorder != nil {
		recorder.Attach(stream, x.lease.Upstream().ListMembers())
		getOrCreateAssetExchange(x).recorder = recorder
	}
}

// handleAssetMiss handles the first miss of a request. It discards the response if the store has a
// copy of the asset, or if another release can be asked.
func handleAssetMiss(x *exchange) *failure {
	if store := x.server.options.Assets.GetStore(x.pool.Name); store != nil {
		req := describeAssetRequest(x)
		if retainedCopy := store.OpenCopy(&req, x.waiter); retainedCopy != nil {
			a := getOrCreateAssetExchange(x)
			a.retainedCopy = retainedCopy
			return a.discardResponse()
		}
	}
	// NTLM and Negotiate would need a new handshake with the other upstream.
	if !x.isRepeatable || x.auth.isPrivate || !x.lease.Releases().ClaimOtherRelease() {
		return nil
	}
	a := getOrCreateAssetExchange(x)
	x.rewriter.RecordUpstream(&x.response, x.pool, &x.lease)
	a.firstMiss, a.hasClaim = assets.NewMiss(&x.response), true
	a.missDeadline = x.waiter.Now().Add(assets.MissBodyTimeout)
	x.enterPhase(phaseSavingMiss)
	return nil
}

// saveMiss reads the body of the first miss, and then ends the attempt.
func (a *assetExchange) saveMiss() *failure {
	for x := a.x; a.firstMiss.ReadBody(x.attempt.stream); {
		f := x.wait(a.missDeadline, failUpstreamReadStall)
		if f == failSuspended {
			return f
		}
		if f != nil {
			break // the next attempt detects a shutdown or a closed client again
		}
	}
	return a.discardResponse()
}

// checkOtherRelease handles the response of another release after a miss. An error response from that
// release does not replace the first miss, so asking the release never makes the client's response
// worse.
func (a *assetExchange) checkOtherRelease(isMiss bool) *failure {
	x := a.x
	if !isMiss && x.response.Status < http.StatusBadRequest {
		if x.record.AssetSource == 0 {
			x.record.AssetSource = accesslog.AssetFromOtherRelease
			x.lease.Releases().RecordAssetFromOtherRelease()
		}
		return nil
	}
	a.hasClaim = x.lease.Releases().ClaimOtherRelease()
	if isMiss && !a.hasClaim && !a.firstMiss.IsComplete() {
		return nil
	}
	return a.discardResponse()
}

// discardResponse ends the attempt. The upstream connection is reused if the whole body has arrived.
func (a *assetExchange) discardResponse() *failure {
	x := a.x
	assets.DiscardBody(x.attempt.stream)
	x.sendCount = 0 // each release gets retry.sends attempts
	x.record.Attempts = append(x.record.Attempts, accesslog.Attempt{Upstream: x.lease.Upstream().Name(), Verdict: accesslog.VerdictAssetMiss})
	x.releaseLease(upstream.Finished, nil, false)
	return failAssetMiss
}

// wrapBody returns the source from which the relay must read the response body.
func (a *assetExchange) wrapBody(stream message.Source) message.Source {
	if a.recorder == nil {
		return stream
	}
	return a.recorder
}

// finish runs the retry loop again for each other release that must be asked. If the client still has
// no response, finish then sends a retained copy or the first miss. f is the result of the first retry
// loop.
func (a *assetExchange) finish(f *failure) *failure {
	x := a.x
	for f == failAssetMiss && a.hasClaim {
		a.hasClaim = false
		x.body.Begin(x.client, 0, x.server.replayQuota, x.waiter)
		f = x.forward()
	}
	switch {
	case f == failSuspended, x.phase == phaseSendingAsset:
	case a.retainedCopy != nil:
		x.record.AssetSource = accesslog.AssetFromCopy
		x.lease.Releases().RecordAssetFromCopy()
		req := describeAssetRequest(x)
		a.startResponse(a.retainedCopy.BuildResponse(&req))
	case f != nil && a.firstMiss != nil && f.kind.source != sourceClient && !x.responder.hasStarted:
		x.record.AssetSource = 0
		a.startResponse(a.firstMiss.GetResponse())
	}
	if x.phase == phaseSendingAsset {
		f = a.sendBody()
	}
	if f != failSuspended {
		a.close()
		x.asset = nil
	}
	return f
}

// getSavedBody returns the body to send in phaseSendingAsset.
func (a *assetExchange) getSavedBody() message.Source {
	if a.retainedCopy != nil {
		return a.retainedCopy
	}
	return a.firstMiss
}

// startResponse writes the head of a retained copy or a saved miss, with the route's headers and
// compression. The last attempt has ended, so its relay is free to send the body.
func (a *assetExchange) startResponse(head message.Response) {
	x, r := a.x, &a.x.attempt.relay
	x.response = head
	r.StartDownload(a.getSavedBody(), x.client, head.Length, true, x.waiter)
	if isCompressed := x.responder.forwardHead(); isCompressed {
		r.CompressDownload(&x.compressor)
	}
	x.enterPhase(phaseSendingAsset)
}

// sendBody completes the response that startResponse began.
func (a *assetExchange) sendBody() *failure {
	x, r := a.x, &a.x.attempt.relay
	for {
		r.Download.Copy()
		if x.record.BytesOut = r.Download.WrittenBytes(); x.compressor.IsActive() {
			x.record.BytesOut = x.compressor.WrittenBytes()
		}
		switch outcome, err := r.Outcome(relay.UploadOptional); outcome {
		case relay.Completed:
			return nil
		case relay.DownloadReadFailed:
			x.responder.discardUnsent()
			return &failure{kindInternal, err}
		case relay.DownloadWriteFailed:
			return &failure{kindClientClosed, err}
		}
		if f := x.wait(r.Download.LastProgress().Add(x.server.cfg.Limits.StallTimeout), failClientWriteStall); f != nil {
			return f
		}
	}
}

// close releases the recorder and the copy. It may be called repeatedly.
func (a *assetExchange) close() {
	if a.recorder != nil {
		a.recorder.Close()
	}
	if a.retainedCopy != nil {
		a.retainedCopy.Close()
	}
	a.recorder, a.retainedCopy = nil, nil
}
