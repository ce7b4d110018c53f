package proxy

import (
	"errors"
	"time"

	"github.com/ebbgate/ebbgate/proxy/handover"
	"github.com/ebbgate/ebbgate/proxy/tlsconn"
)

// This file records why a connection has not been handed over yet, and when to try again.

const (
	// blockedRetryDelay is the delay before a group is suspended again, if one of its exchanges could
	// not be exported.
	blockedRetryDelay = time.Second
	// maxRefusalCount is the number of refused transfers after which a connection is closed
	// gracefully. If it stayed open, its new requests would keep using the old config.
	maxRefusalCount = 3
)

// exportDelay records why a client connection has not been handed over, and when it may start another
// group. It is immutable.
type exportDelay struct {
	reason        handover.Reason // empty if the connection is about to move
	retryAt       time.Time
	requiresClose bool // the delay may be long, so new requests should use a new connection

	refusedExporter *connExporter // its transfer was rolled back, so this exporter skips the connection
	refusalCount    int
}

var handshakeDelay = &exportDelay{reason: handover.ReasonTLSHandshake}

// newTLSDelay returns the delay for a result of tlsconn.Conn.CheckExport, or nil if exportErr is nil.
func newTLSDelay(exportErr error) *exportDelay {
	switch {
	case exportErr == nil:
		return nil
	case errors.Is(exportErr, tlsconn.ErrFIPSMode):
		return &exportDelay{reason: handover.ReasonFIPSMode}
	default:
		return &exportDelay{reason: handover.ReasonUnknownTLSKeys}
	}
}

// newRefusalDelay returns the delay after e's transfer was rolled back. previous may be nil.
func newRefusalDelay(e *connExporter, previous *exportDelay) *exportDelay {
	delay := &exportDelay{reason: handover.ReasonRefused, refusedExporter: e, refusalCount: 1}
	if previous != nil {
		delay.refusalCount += previous.refusalCount
	}
	delay.requiresClose = delay.refusalCount >= maxRefusalCount
	return delay
}

// CountConnsByReason returns the number of client connections for each reason why they have not been
// handed over.
func (s *Server) CountConnsByReason() map[handover.Reason]int {
	counts := map[handover.Reason]int{}
	for c := range s.allConns() {
		counts[c.getRemainingReason()]++
	}
	return counts
}

// HasMovingConns reports whether any connection has handover.ReasonMoving. During a handover it returns
// much sooner than CountConnsByReason.
func (s *Server) HasMovingConns() bool {
	for c := range s.allConns() {
		if c.getRemainingReason() == handover.ReasonMoving {
			return true
		}
	}
	return false
}

func (c *clientConn) getRemainingReason() handover.Reason {
	switch delay := c.exportDelay.Load(); {
	case c.ownShutdown != nil:
		return handover.ReasonRejectedByConfig
	case delay != nil && delay.reason != "":
		return delay.reason
	default:
		return handover.ReasonMoving
	}
}
