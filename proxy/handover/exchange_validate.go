package handover

import (
	"errors"
	"fmt"

	"github.com/ebbgate/ebbgate/proxy/message"
)

// This file checks an ExchangeState for consistency before it is imported.

// phaseLayout lists the optional parts that an exchange has in one phase.
type phaseLayout struct{ hasForwarding, hasReceiver, hasAttempt, hasUpstream, hasUpload, hasDownload bool }

var phaseLayouts = map[Phase]phaseLayout{
	PhaseDiscardingBody:   {},
	PhaseSendingAsset:     {hasUpload: true, hasDownload: true},
	PhaseSendingSpool:     {},
	PhaseFlushing:         {},
	PhaseBuffering:        {hasForwarding: true, hasReceiver: true},
	PhaseQueued:           {hasForwarding: true},
	PhaseConnecting:       {hasForwarding: true, hasAttempt: true},
	PhaseConnected:        {hasForwarding: true, hasAttempt: true, hasUpstream: true},
	PhaseAwaitingResponse: {hasForwarding: true, hasAttempt: true, hasUpstream: true, hasUpload: true},
	PhaseSavingMiss:       {hasForwarding: true, hasAttempt: true, hasUpstream: true, hasUpload: true},
	PhaseRelaying:         {hasForwarding: true, hasAttempt: true, hasUpstream: true, hasUpload: true, hasDownload: true},
}

func (x *ExchangeState) getLayout() (layout phaseLayout) {
	if f := x.Forwarding; f != nil {
		layout = phaseLayout{hasForwarding: true, hasReceiver: f.Receiver != nil, hasAttempt: f.Lease.HasAttempt(), hasUpstream: f.Upstream != nil}
	}
	if r := x.Relay; r != nil {
		layout.hasUpload, layout.hasDownload = !r.Upload.IsUnstarted, !r.Download.IsUnstarted
	}
	return layout
}

// Validate returns an error for a state that no export can have produced. routes is Group.Routes.
func (x *ExchangeState) Validate(routes []Route) error {
	if err := errors.Join(x.validateRoute(routes), x.validatePhase(), x.validateParts()); err != nil {
		return fmt.Errorf("handover: invalid exchange in phase %q: %w", x.Phase, err)
	}
	return nil
}

func (x *ExchangeState) validateRoute(routes []Route) error {
	switch {
	case x.Route == 0 && (x.Phase == PhaseFlushing || x.Phase == PhaseRelaying):
		return nil
	case x.Route < 1 || x.Route > len(routes):
		return fmt.Errorf("its Route is %d, and the group has %d routes", x.Route, len(routes))
	case x.Phase == PhaseDiscardingBody && routes[x.Route-1].Respond == nil:
		return errors.New("its route has no Respond")
	default:
		return routes[x.Route-1].Validate()
	}
}

func (x *ExchangeState) validatePhase() error {
	expected, isKnown := phaseLayouts[x.Phase]
	hasMiss := x.Asset != nil && x.Asset.Miss != nil
	switch actual := x.getLayout(); {
	case !isKnown:
		return errors.New("the phase is unknown")
	case actual != expected:
		return fmt.Errorf("it has the parts %+v, expected %+v", actual, expected)
	case x.Request == nil && x.Phase != PhaseRelaying, x.Forwarding != nil && (x.Request == nil) != (x.Forwarding.Body == nil):
		return errors.New("it lacks Request or Forwarding.Body")
	case x.Phase == PhaseSendingSpool && (x.ReadAhead == nil || x.ReadAhead.Sink == nil):
		return errors.New("it lacks ReadAhead.Sink")
	case x.Phase == PhaseSavingMiss && !hasMiss, x.Phase == PhaseSendingAsset && !hasMiss && (x.Asset == nil || x.Asset.Copy == nil):
		return errors.New("it lacks Asset.Miss or Asset.Copy")
	case x.Phase == PhaseRelaying && !x.Response.HasStarted: // the request would be sent again after its response
		return errors.New("its Response.HasStarted is false")
	case x.Relay != nil && x.Relay.IsCompressing && (x.Compressor == nil || x.Compressor.Encoding == ""):
		return errors.New("its relay is compressing, and it has no Compressor")
	default:
		return nil
	}
}

// validateParts validates the nested states that are not validated when they are imported.
func (x *ExchangeState) validateParts() error {
	errs := make([]error, 0, 8) // a constant capacity keeps the slice on the stack
	errs = append(errs, x.Compressor.Validate(), ValidateFailovers(x.Failovers, len(x.Record.Attempts)))
	if x.Request != nil {
		errs = append(errs, message.ValidateFields(x.Request.Fields))
	}
	if x.Failure != nil && x.Failure.Cause == nil {
		errs = append(errs, errors.New("its Failure has no Cause"))
	}
	if f := x.Forwarding; f != nil {
		errs = append(errs, f.Lease.Validate(), f.Receiver.Validate())
	}
	if x.Relay != nil {
		errs = append(errs, x.Relay.Validate())
	}
	if x.ReadAhead != nil && x.ReadAhead.Sink != nil {
		errs = append(errs, x.ReadAhead.Sink.Validate())
	}
	return errors.Join(errs...)
}
