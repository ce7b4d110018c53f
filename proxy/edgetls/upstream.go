package edgetls

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/socket"
)

// GetUpstreamConfig returns the config for a pool's https upstreams, or nil for an unknown pool. The
// config is shared, so the caller must clone it to set NextProtos or ServerName. GetUpstreamConfig may
// wait for the disk.
func (m *Manager) GetUpstreamConfig(pool string) *tls.Config {
	if c := m.findUpstreamConfig(pool); c != nil {
		return c.load()
	}
	return nil
}

// GetUpstreamConfigInTask is GetUpstreamConfig for the task of waiter.
func (m *Manager) GetUpstreamConfigInTask(pool string, waiter *socket.Waiter) *tls.Config {
	c := m.findUpstreamConfig(pool)
	if c == nil {
		return nil
	}
	if !c.isLoaded.Load() {
		waiter.RunBlocking(func() { c.load() })
	}
	return c.load()
}

func (m *Manager) findUpstreamConfig(pool string) *lazyConfig {
	poolConfig := m.poolConfigs[pool]
	if poolConfig == nil {
		return m.droppedPools.getConfig(pool)
	}
	return cmp.Or(poolConfig.replacement.Load(), poolConfig.original)
}

// lazyConfig is a client config whose files are read on first use, so that no task has to read them or
// to wait for a lock that is held meanwhile.
type lazyConfig struct {
	load     func() *tls.Config // waits for the disk until isLoaded is set
	isLoaded atomic.Bool
}

func newLazyConfig(build func() *tls.Config) *lazyConfig {
	c := new(lazyConfig)
	c.load = sync.OnceValue(func() *tls.Config {
		defer c.isLoaded.Store(true)
		tlsConfig := build()
		// crypto/x509 would otherwise read the system's roots during the first handshake.
		if tlsConfig.RootCAs == nil && !tlsConfig.InsecureSkipVerify {
			_, _ = x509.SystemCertPool() // the handshake reports an error
		}
		return tlsConfig
	})
	return c
}

// poolTLSConfig holds one pool's client config.
type poolTLSConfig struct {
	settings    config.UpstreamTLS
	original    *lazyConfig // from settings
	replacement atomic.Pointer[lazyConfig]
}

// ReplaceUpstreamConfig makes [Manager.GetUpstreamConfig] return a config that is built from settings.
// settings are the pool's TLS settings in the serving generation. If they equal this generation's
// settings, the original config is restored. If the files named in settings cannot be loaded, the
// config trusts no certificate. ReplaceUpstreamConfig does not wait for the disk.
//
// pool may be absent from this generation's config. That happens when this generation adopts requests
// of a pool that was removed from the config.
func (m *Manager) ReplaceUpstreamConfig(pool string, settings config.UpstreamTLS) {
	switch poolConfig := m.poolConfigs[pool]; {
	case poolConfig == nil:
		m.droppedPools.setConfig(pool, settings, m.startReplacement)
	case settings == poolConfig.settings:
		poolConfig.replacement.Store(nil)
	default:
		poolConfig.replacement.Store(m.startReplacement(pool, settings))
	}
}

// startReplacement reads the files at once, in the background, because they may be removed later.
func (m *Manager) startReplacement(pool string, settings config.UpstreamTLS) *lazyConfig {
	c := newLazyConfig(func() *tls.Config { return m.loadReplacement(pool, settings) })
	go c.load()
	return c
}

func (m *Manager) loadReplacement(pool string, settings config.UpstreamTLS) *tls.Config {
	// Other goroutines read m.certificateFiles without a lock, so it must not change. A temporary
	// Manager therefore loads the client certificate.
	loader := &Manager{log: m.log, filesByPaths: map[config.KeyPair]*certificateFile{}}
	tlsConfig, err := loader.LoadClientConfig(settings)
	if err != nil {
		m.log.Error("cannot load the serving generation's pool tls section; connections to https upstreams will fail", "pool", pool, "error", err)
		tlsConfig = newBaseConfig()
		tlsConfig.RootCAs = x509.NewCertPool()
	}
	return tlsConfig
}

// droppedPools holds the client configs of the pools that are not in this generation's config.
type droppedPools struct {
	mu      sync.Mutex
	configs map[string]*poolTLSConfig // by pool name
}

// getConfig returns nil for an unknown pool.
func (d *droppedPools) getConfig(pool string) *lazyConfig {
	d.mu.Lock()
	defer d.mu.Unlock()
	if poolConfig := d.configs[pool]; poolConfig != nil {
		return poolConfig.original
	}
	return nil
}

// setConfig stores the config that load builds from settings. It does nothing if the pool's stored
// config has equal settings.
func (d *droppedPools) setConfig(pool string, settings config.UpstreamTLS, load func(string, config.UpstreamTLS) *lazyConfig) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.configs == nil {
		d.configs = map[string]*poolTLSConfig{}
	}
	if poolConfig := d.configs[pool]; poolConfig == nil || poolConfig.settings != settings {
		d.configs[pool] = &poolTLSConfig{settings: settings, original: load(pool, settings)}
	}
}

// LoadClientConfig returns a client config for cfg. Its client certificate is reloaded when the files
// change. Call it before StartMaintenance.
func (m *Manager) LoadClientConfig(cfg config.UpstreamTLS) (tlsConfig *tls.Config, err error) {
	tlsConfig = newBaseConfig()
	tlsConfig.ServerName, tlsConfig.InsecureSkipVerify = cfg.ServerName, cfg.InsecureSkipVerify
	tlsConfig.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	if tlsConfig.RootCAs, _, err = readRoots(cfg.CA); err != nil {
		return nil, err
	}
	if cfg.Client.Cert == "" {
		return tlsConfig, nil
	}
	clientCertificate, err := m.loadCertificateFile(cfg.Client)
	if err != nil {
		return nil, err
	}
	tlsConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return clientCertificate.Load(), nil }
	tlsConfig.ClientSessionCache = clientSessionCache{clientCertificate, tlsConfig.ClientSessionCache}
	return tlsConfig, nil
}

// clientSessionCache includes the current client certificate in each cache key. Otherwise a resumed
// session would keep the identity of a replaced certificate.
type clientSessionCache struct {
	clientCertificate *certificateFile
	cache             tls.ClientSessionCache
}

func (c clientSessionCache) Get(server string) (*tls.ClientSessionState, bool) {
	return c.cache.Get(c.getCacheKey(server))
}

func (c clientSessionCache) Put(server string, state *tls.ClientSessionState) {
	c.cache.Put(c.getCacheKey(server), state)
}

func (c clientSessionCache) getCacheKey(server string) string {
	return fmt.Sprintf("%s %s", server, c.clientCertificate.Load().Leaf.Signature)
}
