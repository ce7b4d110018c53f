package assets

import (
	"context"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	// directoryName is the directory in state_dir that has a subdirectory for each pool.
	directoryName = "assets"

	// minSweepInterval is the delay between a change of a pool and the resulting sweep. Changes within
	// the interval share one sweep.
	minSweepInterval = 250 * time.Millisecond
	maxSweepInterval = time.Minute
	// closeTimeout limits how long an exiting generation waits for its unwritten copies.
	closeTimeout = time.Second
	// fetchCloseTimeout limits how long an exiting generation waits for its anonymous fetches. This
	// wait precedes the wait for unwritten copies.
	fetchCloseTimeout = 250 * time.Millisecond
)

// Manager holds the Store of each pool that retains assets. It sweeps the stores in the background,
// which deletes the copies that can no longer be served.
type Manager struct {
	rootDirectory   string
	pools           *upstream.Set
	stores          map[string]*Store // by pool name; set once
	affinityCookies map[string]bool   // set once
	fetcher         *fetcher
	log             hclog.Logger
	stop            chan struct{}
}

// NewManager returns a Manager for the pools of cfg. It does not use the disk before Start.
// getTLS returns the TLS config for the https upstreams of a pool, and may block.
func NewManager(cfg *config.Config, pools *upstream.Set, getTLS func(pool string) *tls.Config, log hclog.Logger) *Manager {
	m := &Manager{
		rootDirectory: filepath.Join(cfg.StateDir, directoryName), pools: pools, stores: map[string]*Store{},
		affinityCookies: map[string]bool{}, fetcher: newFetcher(pools, &cfg.Limits, getTLS), log: log, stop: make(chan struct{}),
	}
	budget := new(memoryBudget)
	for i := range cfg.Pools {
		pool := &cfg.Pools[i]
		if pool.Balance == config.ByCookie {
			m.affinityCookies[pool.Cookie.Name] = true
		}
		if pool.Assets != nil && pool.Assets.MaxSize > 0 {
			nameKey := computeDigest([]byte(pool.Name)) // the name is hashed because a file system may ignore case
			path := filepath.Join(m.rootDirectory, hex.EncodeToString(nameKey[:]))
			m.stores[pool.Name] = newStore(pool.Assets, pools.Pool(pool.Name), path, budget, m.fetcher, log.With("pool", pool.Name))
		}
	}
	return m
}

// GetStore returns the pool's store, or nil if the pool retains no assets or m is nil.
func (m *Manager) GetStore(pool string) *Store {
	if m == nil {
		return nil
	}
	return m.stores[pool]
}

// GetAffinityCookies returns the names of the affinity cookies of all pools. A request can carry the
// cookie of any pool, because a browser sends each cookie to every route of its host. The result must
// not be modified.
func (m *Manager) GetAffinityCookies() map[string]bool { return m.affinityCookies }

// HasCopies reports whether the pool may have a copy to which purge applies. It does not use the disk.
func (m *Manager) HasCopies(pool string, purge upstream.AssetPurge) bool {
	s := m.GetStore(pool)
	return s != nil && s.mayHaveCopies(purge)
}

// Start loads the stores in the background, and deletes the copies of pools that have no store. Call
// it after the pools have their members.
func (m *Manager) Start() { go m.runSweeps() }

// Close stops the sweeps, and waits briefly for the copies that are not written yet.
func (m *Manager) Close() {
	close(m.stop)
	m.fetcher.close(fetchCloseTimeout)
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, s := range m.stores {
		if !s.isEmpty() {
			s.writer.requestSweep()
		}
	}
	for _, s := range m.stores {
		s.writer.waitUntilIdle(ctx.Done())
	}
}

func (m *Manager) runSweeps() {
	changed := m.pools.Changed()
	for _, s := range m.stores {
		s.writer.requestSweep()
		s.writer.waitUntilIdle(m.stop) // one at a time, because a config may have thousands of pools
	}
	if err := m.removeUnusedDirectories(); err != nil {
		m.log.Warn("cannot delete the retained assets of a removed pool", "error", err)
	}
	sweptChanges, sweptPurgeNumbers := map[*Store]time.Time{}, map[*Store]uint64{}
	periodic := time.NewTicker(maxSweepInterval)
	defer periodic.Stop()
	for {
		isPeriodic := false
		select {
		case <-m.stop:
			return
		case <-changed:
			time.Sleep(minSweepInterval)
		case <-periodic.C:
			isPeriodic = true
		}
		changed = m.pools.Changed()
		for _, s := range m.stores {
			lastChange, purges := s.pool.LastChange(), s.pool.GetDeployState().Purges
			var purgeNumber uint64 // a purge can be added without a change of the pool's members
			if len(purges) > 0 {
				purgeNumber = purges[len(purges)-1].Number
			}
			if !lastChange.Equal(sweptChanges[s]) || purgeNumber != sweptPurgeNumbers[s] {
				sweptChanges[s], sweptPurgeNumbers[s] = lastChange, purgeNumber
				s.writer.requestSweep()
				scheduleSweepsAfterPurges(s, purges)
			} else if isPeriodic && !s.isEmpty() {
				s.writer.requestSweep()
			}
		}
	}
}

// scheduleSweepsAfterPurges schedules a sweep for the time at which each purge takes effect. The files
// of a rolled-back release are then deleted as soon as its grace period ends.
func scheduleSweepsAfterPurges(s *Store, purges []upstream.AssetPurge) {
	for _, purge := range purges {
		if delay := time.Until(purge.EffectiveAt); delay > 0 {
			time.AfterFunc(delay, s.writer.requestSweep)
		}
	}
}

func (m *Manager) removeUnusedDirectories() error {
	subdirectories, err := os.ReadDir(m.rootDirectory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	isUsed := map[string]bool{}
	for _, s := range m.stores {
		isUsed[filepath.Base(string(s.directory))] = true
	}
	for _, unused := range slices.DeleteFunc(subdirectories, func(d fs.DirEntry) bool { return isUsed[d.Name()] }) {
		err = errors.Join(err, os.RemoveAll(filepath.Join(m.rootDirectory, unused.Name())))
	}
	return err
}
