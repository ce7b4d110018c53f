package upstream

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/ebbgate/ebbgate/config"
)

// Prober runs health checks.
type Prober interface {
	// Probe returns nil if the upstream passes. Otherwise the error describes the request and the
	// response, and can wrap a [ShutdownSignalError], a [NoResponseError] or [ErrResourceExhausted].
	// When ctx is done, Probe must return promptly and leave no connection or dial open, because a
	// drain can complete as soon as Probe returns.
	Probe(ctx context.Context, check Check) error
}

// Check describes one health check. Each check uses a new connection.
type Check struct {
	Pool     string
	Endpoint Endpoint
	Host     string
	Headers  map[string]string
	Timeout  time.Duration

	TCP       bool // only open a connection, and send no request
	HTTP1Only bool // do not offer HTTP/2 to an https upstream

	GRPC    bool // call grpc.health.v1 for Service
	Service string

	Path   string               // the path to GET, unless TCP or GRPC is set
	Status []config.StatusRange // the statuses that pass
	// AllowsStreamReset makes the check pass if an HTTP/2 server resets the stream, as a gRPC-only server may
	// do.
	AllowsStreamReset bool
}

// Health is the combined result of an upstream's health checks.
type Health string

// The values of Health.
const (
	HealthUnknown Health = "unknown" // no check has passed yet
	HealthUp      Health = "up"
	HealthDown    Health = "down"
)

// defaultReadinessCheck applies to a pool without a health section. An upstream must pass this check
// once after being added, undrained or restarted after a shutdown signal.
var defaultReadinessCheck = config.Health{
	Path:     "/",
	Status:   []config.StatusRange{{Min: 200, Max: 499}},
	Interval: 2 * time.Second,
	Timeout:  10 * time.Second, // a new process can be slow to serve its home page
}

func getCheckConfig(pool *config.Pool) *config.Health {
	return cmp.Or(pool.Health, &defaultReadinessCheck)
}

// healthRecord applies the rise and fall thresholds to a series of check results.
type healthRecord struct {
	status           Health
	cause            string // the error of the last failed check
	consecutiveCount int    // consecutive results that contradict status

	unansweredCount int  // see recordResponsiveness
	isUnresponsive  bool // safe requests on the upstream fail over
}

func (h *healthRecord) recordResult(err error, settings *config.Health) {
	if err != nil {
		h.cause = err.Error()
	}
	if (err == nil) == (h.status == HealthUp) {
		h.consecutiveCount = 0
		return
	}
	h.consecutiveCount++
	switch {
	case h.status == HealthUp && h.consecutiveCount >= settings.Fall:
		h.status, h.consecutiveCount = HealthDown, 0
	case h.status == HealthDown && h.consecutiveCount >= settings.Rise, h.status == HealthUnknown: // err is nil
		*h = healthRecord{status: HealthUp}
	}
}

func newCheck(u *Upstream) Check {
	pool := u.pool.config
	settings := getCheckConfig(pool)
	host := settings.Host
	switch {
	case host != "":
	case u.address.Path != "":
		host = "localhost"
	default:
		if host = u.members[0].WithoutScheme().String(); u.endpoint.Scheme == config.HTTPS {
			host = strings.TrimSuffix(host, ":443")
		}
	}
	return Check{
		Pool:              pool.Name,
		Endpoint:          u.endpoint,
		GRPC:              settings.GRPC,
		Service:           settings.Service,
		AllowsStreamReset: pool.Health == nil,
		Host:              host,
		Path:              settings.Path,
		Headers:           settings.Headers,
		Status:            settings.Status,
		Timeout:           settings.Timeout,

		TCP:       settings.TCP || pool.Health == nil && pool.IsTCPOnly,
		HTTP1Only: pool.HTTPVersion == config.HTTPVersion11,
	}
}
