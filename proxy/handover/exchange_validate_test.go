package handover

import (
	"testing"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/buffering"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/proxy/relay"
	"github.com/ebbgate/ebbgate/proxy/replay"
	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/testenv/expect"
)

func newRelayingState() *ExchangeState {
	return &ExchangeState{
		Phase: PhaseRelaying, Route: 1, Request: new(Request), Response: Response{HasStarted: true}, Relay: new(relay.State),
		Forwarding: &Forwarding{Body: new(replay.BodyState), Upstream: new(upstreamconn.StreamState)},
	}
}

func TestExchangeState_ValidateNamesEachInconsistency(t *testing.T) {
	routes := []Route{{}, {ResponseHeaders: config.HeaderRules{Remove: []config.NamePattern{""}}}}
	expect.NoError(t, newRelayingState().Validate(routes))
	for expected, corrupt := range map[string]func(*ExchangeState){
		"the phase is unknown":           func(x *ExchangeState) { x.Phase = "future" },
		"its Route is 3":                 func(x *ExchangeState) { x.Route = 3 },
		"its Route is 0":                 func(x *ExchangeState) { x.Phase, x.Route = PhaseAwaitingResponse, 0 },
		"header rule with an empty name": func(x *ExchangeState) { x.Route = 2 },
		"its route has no Respond":       func(x *ExchangeState) { x.Phase = PhaseDiscardingBody },
		"hasUpstream:false":              func(x *ExchangeState) { x.Forwarding.Upstream = nil },
		"hasReceiver:true":               func(x *ExchangeState) { x.Forwarding.Receiver = new(buffering.State) },
		"hasDownload:false":              func(x *ExchangeState) { x.Relay.Download.IsUnstarted = true },
		"Request or Forwarding.Body":     func(x *ExchangeState) { x.Forwarding.Body = nil },
		"lacks ReadAhead.Sink":           func(x *ExchangeState) { x.Phase, x.Forwarding, x.Relay = PhaseSendingSpool, nil, nil },
		"Asset.Miss or Asset.Copy":       func(x *ExchangeState) { x.Phase, x.Forwarding = PhaseSendingAsset, nil },
		"HasStarted is false":            func(x *ExchangeState) { x.Response.HasStarted = false },
		"has no Compressor":              func(x *ExchangeState) { x.Relay.IsCompressing = true },
		"Failure has no Cause":           func(x *ExchangeState) { x.Failure = new(Failure) },
		"name at index 0 is empty":       func(x *ExchangeState) { x.Request.Fields = make([]message.FieldState, 1) },
		"attempt index 0":                func(x *ExchangeState) { x.Failovers = make([]DrainFailover, 1) },
	} {
		t.Run(expected, func(t *testing.T) {
			x := newRelayingState()
			corrupt(x)
			expect.ErrorContains(t, x.Validate(routes), expected)
		})
	}
}
