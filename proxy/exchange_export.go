package proxy

import (
	"bytes"
	"slices"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
	"github.com/ebbgate/ebbgate/upstream/monotime"
)

// This file converts a suspended exchange to a handover.ExchangeState. exchange_import.go does the
// reverse.

// exportedPhases maps each phase in which an exchange can be exported to its name in the handover format.
var exportedPhases = [...]handover.Phase{
	phaseDiscardingBody:   handover.PhaseDiscardingBody,
	phaseSendingAsset:     handover.PhaseSendingAsset,
	phaseSendingSpool:     handover.PhaseSendingSpool,
	phaseFlushing:         handover.PhaseFlushing,
	phaseBuffering:        handover.PhaseBuffering,
	phaseNoLease:          handover.PhaseQueued,
	phaseConnecting:       handover.PhaseConnecting,
	phaseConnected:        handover.PhaseConnected,
	phaseAwaitingResponse: handover.PhaseAwaitingResponse,
	phaseSavingMiss:       handover.PhaseSavingMiss,
	phaseRelaying:         handover.PhaseRelaying,
}

// exportedSources maps each failureSource to its name in the handover format.
var exportedSources = [...]string{sourceClient: "client", sourceUpstream: "upstream", sourceGateway: "gateway"}

// sentinelFailures lists the failures that are still compared by pointer after the last attempt. The keys
// are part of the handover format.
var sentinelFailures = map[string]*failure{"drain_abort": failDrainAbort, "shutdown_abort": failShutdownAbort}

// exchangeExporter exports the exchanges of one group.
type exchangeExporter struct {
	upstreams *upstreamconn.Exporter

	routes    []handover.Route // for handover.Group.Routes
	routeKeys []routeKey       // one for each element of routes
}

type routeKey struct {
	route                      *config.Route
	hasErrorPages, hasCompress bool
}

// export returns the state of a suspended exchange. It writes to the client's codec, so call it before
// exporting that codec. After the transfer, call releaseExported to free the rest of x.
func (e *exchangeExporter) export(x *exchange) *handover.ExchangeState {
	x.rewriter.CaptureRequest()
	s := &handover.ExchangeState{
		Phase: exportedPhases[x.phase], Route: e.addRoute(x), Response: exportResponse(x), Record: handover.NewLogRecord(&x.record),
		SuspendedAt: monotime.FromTime(x.suspension.startedAt), Monitor: exportMonitor(x), Failure: exportFailure(x.suspension.failure),
		Rewriter: x.rewriter.Export(), Limits: x.limits.export(), Failovers: x.failovers.export(),
	}
	if conn, isDenied := x.conn.(*deniedExchangeConn); isDenied {
		s.Shutdown = conn.ownShutdown.export()
	}
	if !x.attempt.areHeadsReleased {
		s.Request = exportRequest(&x.request)
	}
	// Each step below may write to the sink that a later step exports, or read that sink's buffers.
	s.Relay = exportRelay(x)
	s.ReadAhead = e.exportReadAhead(x)
	s.Compressor = x.compressor.Export()
	s.Asset = e.exportAsset(x)
	if x.phase.isForwarding() {
		s.Forwarding = e.exportForwarding(x)
	}
	return s
}

// addRoute returns the position of x's route in e.routes, and appends the route if necessary.
func (e *exchangeExporter) addRoute(x *exchange) int {
	if x.phase == phaseFlushing {
		return 0
	}
	// Error pages can be large, so they are omitted if part of the response has been sent. They can no
	// longer replace that response. The compression settings apply only to the heads.
	key := routeKey{x.route.Route, !x.responder.hasStarted || x.client.SentBytes() == 0, !x.attempt.areHeadsReleased}
	if index := slices.Index(e.routeKeys, key); index >= 0 {
		return index + 1
	}
	route := handover.NewRoute(key.route)
	if !key.hasErrorPages {
		route.ErrorPages = nil
	}
	if !key.hasCompress {
		route.Compress = nil
	}
	e.routes, e.routeKeys = append(e.routes, route), append(e.routeKeys, key)
	return len(e.routes)
}

func exportRequest(req *message.Request) *handover.Request {
	return &handover.Request{
		Method: bytes.Clone(req.Method), Target: bytes.Clone(req.Target), Host: bytes.Clone(req.Host), Version: string(req.Version),
		Fields: req.Fields.Export(), Length: req.Length, Upgrade: bytes.Clone(req.Upgrade), AcceptsTrailers: req.AcceptsTrailers,
	}
}

func exportResponse(x *exchange) handover.Response {
	r := &x.responder
	s := handover.Response{HasSentContinue: r.hasSentContinue, HasStarted: r.hasStarted, ContentLength: r.contentLength, IsGRPC: r.isGRPC}
	// The head's memory is valid only until the first read of the body.
	if r.isGRPC && x.phase == phaseRelaying && x.attempt.relay.Download.ReadBytes() == 0 {
		if status := x.response.Fields.FindByName(grpcStatusName); status != nil {
			s.GRPCStatus = bytes.Clone(status.Value)
		}
	}
	return s
}

func exportMonitor(x *exchange) handover.ClientMonitor {
	m := &x.monitor
	return handover.ClientMonitor{
		ForwardedAt: monotime.FromTime(m.forwardedAt), ClosedBeforeSendAt: monotime.FromTime(m.closedBeforeSendAt), ClosedAfterSendAt: monotime.FromTime(m.closedAfterSendAt),
		WasQueued: m.wasQueued, HasProbedBeforeSend: m.hasProbedBeforeSend, HasProbedAfterSend: m.hasProbedAfterSend,
		Probes: m.probes, AckWait: m.ackWait, ProgressBytes: x.progress.byteCount, ProgressAt: monotime.FromTime(x.progress.changedAt),
	}
}

func exportFailure(f *failure) *handover.Failure {
	if f == nil {
		return nil
	}
	s := &handover.Failure{Status: f.kind.status, ErrorType: f.kind.errorType, Source: exportedSources[f.kind.source], Cause: http2.ExportError(f.cause)}
	for name, sentinel := range sentinelFailures {
		if f == sentinel {
			s.Sentinel = name
		}
	}
	return s
}

func exportRelay(x *exchange) *relay.State {
	if x.phase < phaseAwaitingResponse && x.phase != phaseSendingAsset {
		return nil
	}
	s := x.attempt.relay.Export()
	x.attempt.closeRelay(x.server)
	if x.phase == phaseSendingAsset { // the request has no body, so the upload was never started
		s.Upload = relay.CopierState{Ended: true, IsFlushed: true}
	}
	return &s
}

func (e *exchangeExporter) exportReadAhead(x *exchange) *handover.ReadAhead {
	a := x.responder.readAhead
	if a == nil {
		return nil
	}
	x.responder.readAhead = nil
	s := &handover.ReadAhead{IsStream: a.isStream, IsReserved: a.isReserved, HasWarned: a.hasWarned}
	if a.sink != nil {
		sink, fd := a.sink.Export()
		s.Sink, s.File = &sink, e.upstreams.Sockets.FDs.Add(fd)
	}
	return s
}

func (e *exchangeExporter) exportAsset(x *exchange) *handover.Asset {
	a := x.asset
	if a == nil {
		return nil
	}
	s := &handover.Asset{MissDeadline: monotime.FromTime(a.missDeadline), HasClaim: a.hasClaim}
	// The recorder is not exported after a range request, because it receives no bytes from later
	// attempts.
	if a.recorder != nil && x.phase == phaseRelaying && !x.rangeResume.wasRequested {
		s.Recorder = a.recorder.Export()
	}
	if a.retainedCopy != nil {
		s.Copy = a.retainedCopy.Export(e.upstreams.Sockets.FDs)
	}
	if a.firstMiss != nil {
		s.Miss = a.firstMiss.Export()
	}
	return s
}

func (e *exchangeExporter) exportForwarding(x *exchange) *handover.Forwarding {
	s := &handover.Forwarding{
		Lease: x.lease.Snapshot(), Settings: new(handover.NewPoolSettings(x.pool)), Auth: x.auth.export(),
		SendCount: x.sendCount, IsRepeatable: x.isRepeatable, RequiresNewConn: x.requireNewConn, HasFailedOver: x.hasFailedOver,
	}
	if deadline := x.attempt.firstDialDeadline; deadline != nil {
		s.FirstDialDeadline = monotime.FromTime(*deadline)
	}
	if r := &x.rangeResume; r.metadata != nil {
		s.Range = &handover.RangeResume{Response: r.metadata.Export(), RelayedBytes: r.relayedBytes, WasRequested: r.wasRequested, IsPending: r.isPending}
	}
	if receiver := x.suspension.receiver; receiver != nil {
		s.Receiver = new(receiver.Export())
	}
	if !x.attempt.areHeadsReleased {
		s.Body = new(x.body.Export(e.upstreams.Sockets.FDs))
	}
	if stream := x.attempt.stream; stream != nil {
		s.Upstream = new(e.upstreams.ExportStream(stream))
	}
	x.attempt = attempt{}
	return s
}

// releaseExported frees an exchange that continues elsewhere. It records no outcome and logs nothing.
func releaseExported(x *exchange) {
	x.failovers.discard()
	switch {
	case x.phase.hasLease():
		x.releaseLease(upstream.HandedOver, nil, false)
	case x.phase.isForwarding():
		x.lease.CancelWait()
	}
	x.free()
}
