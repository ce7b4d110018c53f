package handover

import (
	"fmt"
	"net/netip"

	"github.com/ebbgate/ebbgate/proxy/upstreamconn"
	"github.com/ebbgate/ebbgate/upstream"
)

// DrainFailover is an attempt that ended at a drain's deadline, and whose request has not continued on
// another upstream yet.
type DrainFailover struct {
	Outcome      upstream.DeferredOutcomeSnapshot
	AttemptIndex int // in the attempts of the access log record
}

// ValidateFailovers returns an error unless each failover refers to one of attemptCount attempts.
func ValidateFailovers(failovers []DrainFailover, attemptCount int) error {
	for _, failover := range failovers {
		if failover.AttemptIndex < 0 || failover.AttemptIndex >= attemptCount {
			return fmt.Errorf("handover: a failover has attempt index %d, but the request has %d attempts", failover.AttemptIndex, attemptCount)
		}
	}
	return nil
}

// ConnAuth is an exchange's state for NTLM and Negotiate.
type ConnAuth struct {
	HasCredentials bool
	IsViaProxy     bool
	IsPrivate      bool
	IsInHandshake  bool
}

// PinnedConn is an idle upstream connection that NTLM or Negotiate has reserved for one client.
type PinnedConn struct {
	Conn          upstreamconn.PinnedState
	Client        netip.Addr
	IsInHandshake bool
}

// RequestLimits is a request's state in the body limit.
type RequestLimits struct {
	HasBodyLimit  bool
	BodyBytesLeft int64 // the unused part of max_body
}
