// Package edgetls loads, obtains and renews certificates, and builds the TLS
// configs of listeners and pools.
//
// It guarantees the following:
//
//   - Load and Open do not use the network. After they return, every certificate
//     in a configured file or in state_dir is in memory.
//   - A changed file replaces its certificate only if it is complete and
//     matches its key.
//   - A session can be resumed after an upgrade that keeps the listener's client
//     authentication settings. Ticket keys are never written to disk.
//   - Certificates are ordered only between StartMaintenance and StopMaintenance.
//     The backoff after a failed order persists across upgrades and restarts.
//   - During maintenance, an order for a new or renewed certificate is retried
//     indefinitely. Each certificate has a new key.
//   - Memory, disk use and log volume are bounded, whatever server names clients send.
package edgetls

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
)

// watchInterval is the interval at which certificate files are checked for changes.
const watchInterval = time.Second

// Manager holds the TLS configs of one generation. Open, StartMaintenance, StopMaintenance and Close
// must be called from one goroutine. The other methods are safe for concurrent use.
type Manager struct {
	// Set by Load and Open.
	cfg              *config.Config
	log              hclog.Logger
	listeners        []*Listener
	poolConfigs      map[string]*poolTLSConfig // by pool name
	droppedPools     droppedPools              // has its own lock
	certificateFiles []*certificateFile
	filesByPaths     map[config.KeyPair]*certificateFile
	localCA          *localCA // nil unless a listener sets tls.local

	tickets           ticketKeyRing
	cancelMaintenance context.CancelFunc // nil unless maintenance is running
}

// Load reads the certificate files of the listeners and pools in cfg. It does not
// access state_dir, so it can also be used to validate a config.
func Load(cfg *config.Config, log hclog.Logger) (*Manager, error) {
	m := &Manager{cfg: cfg, log: log, poolConfigs: map[string]*poolTLSConfig{}, filesByPaths: map[config.KeyPair]*certificateFile{}}
	for _, l := range cfg.Listeners {
		if l.TLS == nil {
			continue
		}
		listener, err := m.loadListener(l)
		if err != nil {
			return nil, fmt.Errorf("listener %s: %w", l.Address, err)
		}
		m.listeners = append(m.listeners, listener)
	}
	for _, pool := range cfg.Pools {
		tlsConfig, err := m.LoadClientConfig(pool.TLS)
		if err != nil {
			return nil, fmt.Errorf("pool %s: %w", pool.Name, err)
		}
		m.poolConfigs[pool.Name] = &poolTLSConfig{settings: pool.TLS, original: newLazyConfig(func() *tls.Config { return tlsConfig })}
	}
	return m, nil
}

// Open loads the certificates stored in state_dir. If a listener needs the local CA, Open loads that
// CA or creates it.
func (m *Manager) Open() (err error) {
	for _, l := range m.listeners {
		if l.cfg.TLS.Local && m.localCA == nil {
			if m.localCA, err = openLocalCA(m.cfg, m.listeners, m.log); err != nil {
				return fmt.Errorf("local CA: %w", err)
			}
		}
		if l.cfg.TLS.Local {
			l.localCA = m.localCA
		}
		if l.acme != nil {
			if err := l.acme.loadStored(); err != nil {
				return fmt.Errorf("listener %s: %w", l.cfg.Address, err)
			}
		}
	}
	return nil
}

// StartMaintenance starts the work that only the serving generation does: ordering and renewing
// certificates, reloading files and rotating ticket keys. inherited holds the previous generation's
// ticket keys, if any. The listeners must already be bound.
func (m *Manager) StartMaintenance(inherited []TicketKey) {
	ctx, cancel := context.WithCancel(context.Background())
	m.cancelMaintenance = cancel
	m.tickets.setKeys(inherited)
	m.tickets.rotate(time.Now(), m.listeners)
	for _, l := range m.listeners {
		if l.acme != nil {
			l.acme.startMaintenance(ctx)
		}
	}
	if len(m.listeners)+len(m.certificateFiles) > 0 {
		go m.runFileAndTicketMaintenance(ctx)
	}
}

// StopMaintenance stops the work that StartMaintenance started, and returns the ticket keys for the
// next generation. An order in progress is canceled, and the next generation places it again.
// Handshakes are not affected.
func (m *Manager) StopMaintenance() []TicketKey {
	if m.cancelMaintenance != nil {
		m.cancelMaintenance()
		m.cancelMaintenance = nil
	}
	return m.tickets.getKeys()
}

// Close stops maintenance and releases the storage locks. Call it before the process exits.
func (m *Manager) Close() {
	m.StopMaintenance()
	for _, l := range m.listeners {
		if l.acme != nil {
			l.acme.storage.releaseLocks()
		}
	}
}

func (m *Manager) runFileAndTicketMaintenance(ctx context.Context) {
	runPeriodically(ctx, watchInterval, func() {
		m.reloadFiles()
		m.tickets.rotate(time.Now(), m.listeners)
	})
}

// runPeriodically runs task immediately, and then once per interval until ctx is done.
func runPeriodically(ctx context.Context, interval time.Duration, task func()) {
	for ticks := time.Tick(interval); ctx.Err() == nil; {
		task()
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

// GetListener returns the listener on address, or nil if that listener does not use TLS.
func (m *Manager) GetListener(address string) *Listener {
	for _, l := range m.listeners {
		if l.cfg.Address == address {
			return l
		}
	}
	return nil
}

// newBaseConfig limits TLS 1.2 to the cipher suites that HTTP/2 allows, which have ephemeral key
// exchange and an AEAD (RFC 9113 §9.2.2). All TLS 1.3 suites qualify.
func newBaseConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		CipherSuites: []uint16{
			tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
			tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
			tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
		},
	}
}
