package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/proxy/assets"
	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/http2"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/readahead"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/rewrite"
	"github.com/ebbgate/ebbgate/proxy/socket"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
)

// This file rebuilds an exchange from a handover.ExchangeState, so that the request continues in this
// process.

// exchangeImporter imports the exchanges of one group. It does no I/O.
type exchangeImporter struct {
	upstreams *upstreamconn.Importer
	routes    []handover.Route

	compiledRoutes []*compiledRoute // by index in routes; nil until an exchange uses the route
}

// importExchange returns a suspended exchange that continues from s. client is the imported codec or
// stream. The task of waiter does not have to be running yet. Either resume the result, or pass it to
// discardImported.
func (i *exchangeImporter) importExchange(s *handover.ExchangeState, conn exchangeConn, p *peer, waiter *socket.Waiter, client message.Client) (*exchange, error) {
	if err := s.Validate(i.routes); err != nil {
		return nil, err
	}
	if _, isHTTP2 := client.(http2.ServerStream); !isHTTP2 && (s.Response.IsGRPC || s.Relay != nil && s.Relay.GRPC != nil) {
		return nil, errors.New("handover: a gRPC response requires an HTTP/2 client")
	}
	if s.Shutdown != nil {
		conn = &deniedExchangeConn{conn, importShutdown(s.Shutdown, failDeniedRequestAbort)}
	}
	x := newExchange(conn, p, waiter, client)
	x.suspension = &suspension{startedAt: s.SuspendedAt.ToTime(), failure: importFailure(s.Failure)}
	importMessages(x, s)
	importMonitor(x, &s.Monitor)
	x.setRoute(i.getRoute(x, s))
	x.limits.adoptConnSlot(x.record.Client, p)
	x.failovers = importFailovers(s.Failovers, x.server.pools)
	if err := i.importBodies(x, s); err != nil {
		discardImported(x)
		return nil, err
	}
	return x, nil
}

// discardImported frees an imported exchange that has not run. Its upstream connection still belongs to
// the upstreamconn.Importer.
func discardImported(x *exchange) {
	x.attempt.closeRelay(x.server)
	x.attempt = attempt{}
	x.body.Close()
	releaseExported(x)
}

// importMessages restores the heads and the access log record.
func importMessages(x *exchange, s *handover.ExchangeState) {
	x.record = s.Record.ToRecord()
	if req := s.Request; req != nil {
		x.request = message.Request{
			Method: req.Method, Target: req.Target, Host: req.Host, Version: message.Version(req.Version),
			Fields: message.ImportFields(req.Fields), Length: req.Length, Upgrade: req.Upgrade, AcceptsTrailers: req.AcceptsTrailers,
		}
	} else {
		x.request, x.attempt.areHeadsReleased = message.Request{Method: x.record.Method, Version: message.Version(x.record.Protocol)}, true
	}
	x.response = message.Response{Status: x.record.Status}
	if status := s.Response.GRPCStatus; status != nil {
		x.response.Fields.Append([]byte(grpcStatusName), status, message.Other)
	}
	r := &x.responder
	r.hasSentContinue, r.hasStarted, r.contentLength, r.isGRPC = s.Response.HasSentContinue, s.Response.HasStarted, s.Response.ContentLength, s.Response.IsGRPC
	x.rewriter.Import(s.Rewriter)
	x.compressor.Import(s.Compressor, x.client)
}

func importMonitor(x *exchange, s *handover.ClientMonitor) {
	m := &x.monitor
	m.forwardedAt, m.closedBeforeSendAt, m.closedAfterSendAt = s.ForwardedAt.ToTime(), s.ClosedBeforeSendAt.ToTime(), s.ClosedAfterSendAt.ToTime()
	m.wasQueued, m.hasProbedBeforeSend, m.hasProbedAfterSend = s.WasQueued, s.HasProbedBeforeSend, s.HasProbedAfterSend
	m.probes, m.ackWait, x.progress = s.Probes, s.AckWait, clientProgress{s.ProgressBytes, s.ProgressAt.ToTime()}
}

func importFailure(s *handover.Failure) *failure {
	if s == nil {
		return nil
	}
	if f := sentinelFailures[s.Sentinel]; f != nil {
		return f
	}
	source := sourceGateway
	if index := slices.Index(exportedSources[:], s.Source); index >= 0 {
		source = failureSource(index)
	}
	return &failure{failureKind{s.Status, s.ErrorType, source}, s.Cause.Restore()}
}

// getRoute returns the rules under which x finishes. The result has no pool and no limits, because x
// has passed routing.
func (i *exchangeImporter) getRoute(x *exchange, s *handover.ExchangeState) *compiledRoute {
	router := x.server.router
	if s.Phase == handover.PhaseFlushing { // no rule applies any more, and the request may be malformed
		return &router.unmatchedRoute
	}
	if s.Route == 0 { // the exchange is from format 1
		route := *findCurrentRoute(x)
		route.pool, route.counters = nil, router.unmatchedRoute.counters
		return &route
	}
	if i.compiledRoutes == nil {
		i.compiledRoutes = make([]*compiledRoute, len(i.routes))
	}
	index := s.Route - 1
	if i.compiledRoutes[index] == nil {
		cfg := i.routes[index].ToConfig()
		i.compiledRoutes[index] = &compiledRoute{
			Route: cfg, counters: router.unmatchedRoute.counters,
			requestRules: rewrite.CompileRules(cfg.RequestHeaders), responseRules: rewrite.CompileRules(cfg.ResponseHeaders),
		}
	}
	return i.compiledRoutes[index]
}

// findCurrentRoute returns the route that this process's config has for the request of x.
func findCurrentRoute(x *exchange) *compiledRoute {
	router, table := x.server.router, x.peer.listener.routeTable
	if table == nil || len(x.record.Target) == 0 {
		return &router.unmatchedRoute
	}
	return cmp.Or(router.findRoute(table, x.record.Host, x.record.Target), &router.unmatchedRoute)
}

// importBodies enters the exchange's phase, and restores everything that holds a lease or a descriptor.
func (i *exchangeImporter) importBodies(x *exchange, s *handover.ExchangeState) error {
	requestBody := x.limits.restoreBodyLimit(s.Limits, x.client)
	if s.Forwarding != nil {
		adoptLease(x, s.Forwarding)
	} else if pool := x.server.pools.Pool(x.record.Pool); pool != nil { // the pool selects the request's counters
		x.markPoolSelected(pool.Config())
	}
	x.enterPhase(exchangePhase(slices.Index(exportedPhases[:], s.Phase)))
	if s.Forwarding != nil {
		if err := i.importForwarding(x, s.Forwarding, requestBody); err != nil {
			return err
		}
	}
	if err := errors.Join(i.importAsset(x, s.Asset), i.importReadAhead(x, s.ReadAhead)); err != nil {
		return err
	}
	if s.Relay != nil {
		if s.Route == 0 {
			completeFormat1Relay(x, s.Relay)
		}
		importRelay(x, s.Relay)
	}
	return nil
}

func adoptLease(x *exchange, s *handover.Forwarding) {
	pool := x.server.pools.Adopt(&x.lease, s.Lease, x.waiter, time.Now())
	x.markPoolSelected(s.Settings.Apply(pool.Config()))
	x.record.Pool = x.pool.Name
	x.auth.restore(s.Auth, x.peer, &x.lease, x.record.Client)
}

func (i *exchangeImporter) importForwarding(x *exchange, s *handover.Forwarding, requestBody message.Source) (err error) {
	x.sendCount, x.isRepeatable, x.requireNewConn, x.hasFailedOver = s.SendCount, s.IsRepeatable, s.RequiresNewConn, s.HasFailedOver
	if s.FirstDialDeadline != 0 {
		x.attempt.firstDialDeadline = new(s.FirstDialDeadline.ToTime())
	}
	if s.Range != nil {
		if err := importRangeResume(x, s.Range); err != nil {
			return err
		}
	}
	if s.Upstream != nil {
		if x.attempt.stream, err = i.upstreams.ImportStream(*s.Upstream, x.lease.Upstream(), x.waiter); err != nil {
			return err
		}
	}
	if s.Body == nil {
		x.body.Begin(x.client, 0, x.server.replayQuota, x.waiter)
		x.body.Close()
		return nil
	}
	if err := x.body.Import(s.Body, requestBody, x.attempt.stream, x.server.replayQuota, x.waiter, i.upstreams.Sockets.FDs); err != nil {
		return err
	}
	if s.Receiver != nil {
		x.suspension.receiver = new(newReceiver(x))
		x.suspension.receiver.Import(s.Receiver, x.client)
	}
	return nil
}

func importRangeResume(x *exchange, s *handover.RangeResume) error {
	x.responseMetadata.Import(s.Response)
	r := &x.rangeResume
	*r = rangeResume{metadata: &x.responseMetadata, relayedBytes: s.RelayedBytes, wasRequested: s.WasRequested, isPending: s.IsPending}
	var isValid bool
	if r.remaining, isValid = r.findRemainingRange(r.relayedBytes); r.isPending && !isValid {
		return fmt.Errorf("handover: a range request is pending, and no range follows offset %d", r.relayedBytes)
	}
	return nil
}

func (i *exchangeImporter) importAsset(x *exchange, s *handover.Asset) (err error) {
	if s == nil {
		return nil
	}
	a := getOrCreateAssetExchange(x)
	a.missDeadline, a.hasClaim = s.MissDeadline.ToTime(), s.HasClaim
	if s.Recorder != nil && x.phase == phaseRelaying {
		if store := x.server.options.Assets.GetStore(x.pool.Name); store != nil {
			a.recorder = store.ImportRecorder(s.Recorder, x.attempt.stream, time.Now())
		}
	}
	if s.Miss != nil {
		if a.firstMiss, err = assets.ImportMiss(s.Miss); err != nil {
			return err
		}
	}
	if s.Copy != nil {
		a.retainedCopy, err = assets.ImportCopy(s.Copy, i.upstreams.Sockets.FDs, x.waiter)
	}
	return err
}

func (i *exchangeImporter) importReadAhead(x *exchange, s *handover.ReadAhead) error {
	if s == nil {
		return nil
	}
	a := &readAhead{x: x, isStream: s.IsStream, isReserved: s.IsReserved, hasWarned: s.HasWarned}
	if s.Sink != nil {
		fd, err := i.upstreams.Sockets.FDs.Take(s.File)
		if err != nil {
			return fmt.Errorf("cannot import the response spool: %w", err)
		}
		var destination message.Sink = x.client
		if x.compressor.IsActive() {
			destination = &x.compressor
		}
		a.sink = readahead.Import(s.Sink, fd, destination, x.server.replayQuota, x.waiter)
	}
	x.responder.readAhead = a
	return nil
}

// completeFormat1Relay derives the relay state that is missing from handover format 1.
func completeFormat1Relay(x *exchange, s *relay.State) {
	if stream := s.Stream; stream != nil {
		stream.InferEventSource(x.record.Method, x.record.Status)
	} else if sock := upstreamconn.GetSocket(x.attempt.stream); sock != nil && s.IsTunnel && !s.Upload.Ended {
		sock.ResetOnClose(true)
	}
}

func importRelay(x *exchange, s *relay.State) {
	endpoints := relay.Endpoints{Client: x.client, Upstream: x.attempt.stream, RequestBody: &x.body, Compressor: &x.compressor}
	switch {
	case x.phase == phaseSendingAsset:
		endpoints.ResponseBody = x.asset.getSavedBody()
	case x.asset != nil:
		endpoints.ResponseBody = x.asset.wrapBody(x.attempt.stream)
	}
	if s.GRPC != nil {
		endpoints.GRPCBudget = x.conn.getGRPCBudget()
	}
	// reconnect_streams states that the route's clients reconnect. It does not depend on the response,
	// so a reload can enable it for a stream that is already open.
	if s.Stream != nil && !s.IsTunnel && findCurrentRoute(x).ReconnectStreams {
		s.Stream.DeclareImported(x.record.Status)
	}
	r := &x.attempt.relay
	r.Restore(s, endpoints, x.waiter)
	x.route.filterTrailers(r)
	x.attempt.isJustImported = x.phase == phaseRelaying
	if r.IsTunnel() {
		x.server.tunnelCount.Add(1)
	}
}
