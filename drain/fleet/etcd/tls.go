package etcd

import (
	"crypto/tls"
	"fmt"

	"github.com/ebbgate/ebbgate/config"
)

// LoadTLSConfig returns the client configuration for fleet.tls, or nil if cfg has no fleet.
// load reads the certificate files, and reloads them when they change.
func LoadTLSConfig(cfg *config.Config, load func(config.UpstreamTLS) (*tls.Config, error)) (*tls.Config, error) {
	if !cfg.Fleet.IsEnabled() {
		return nil, nil
	}
	tlsConfig, err := load(cfg.Fleet.TLS)
	if err != nil {
		return nil, fmt.Errorf("fleet: %w", err)
	}
	return tlsConfig, nil
}
