package config

import (
	"os"
	"time"
)

func newDefaultConfig() *Config {
	c := &Config{
		IO:       IOAuto,
		Log:      Log{Level: "info", Format: Text, Access: Stdout},
		DNS:      DNS{Refresh: 5 * time.Second},
		Shutdown: Shutdown{Timeout: 25 * time.Second},
		Upgrade:  Upgrade{Timeout: 30 * time.Second, Linger: time.Hour, MaxGenerations: 32},
		Limits: Limits{
			Head:         64 << 10,
			HeadTimeout:  10 * time.Second,
			StallTimeout: 60 * time.Second,
			// Cloud load balancers keep idle connections for up to 600s. This timeout is longer, so
			// that the load balancer closes first and never sends a request on a connection that the
			// gateway is closing.
			IdleTimeout: 620 * time.Second,
			ReplaySpace: 1 << 30,
			Streams:     256,
		},
	}
	// Kubernetes sends SIGTERM before it has stopped routing to the pod.
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		c.Shutdown.Delay = 5 * time.Second
	}
	return c
}

// NewDefaultPool returns a pool with no upstreams and every setting at its default.
func NewDefaultPool(name string) Pool {
	return Pool{
		Name:            name,
		Balance:         LeastRequests,
		HTTPVersion:     HTTPVersionAuto,
		Hash:            HashKey{Source: HashClient},
		Cookie:          Cookie{SameSite: "Lax"},
		BufferRequests:  BufferAuto,
		Assets:          new(newDefaultAssets()),
		Hold:            Hold{Timeout: 10 * time.Second, Max: 10000},
		Retry:           Retry{Sends: 3, ReplayLimit: 64 << 20},
		ConnectTimeout:  2 * time.Second,
		ResponseTimeout: 60 * time.Second,
		DrainTimeout:    30 * time.Second,
		StreamGrace:     5 * time.Second,
	}
}

func newDefaultHealth() Health {
	return Health{
		Path:     "/health",
		Status:   []StatusRange{{Min: 200, Max: 299}},
		Interval: time.Second,
		Timeout:  2 * time.Second,
		Rise:     1,
		Fall:     2,
	}
}
