package assets

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/upstream"
)

// Waiter is the part of a socket.Waiter that a Store uses. It belongs to the calling task.
type Waiter interface {
	Now() time.Time
	RunBlocking(operation func())
}

// Pool is the part of [upstream.Pool] that a Store uses.
type Pool interface {
	LastChange() time.Time
	GetDeployState() upstream.DeployState
	ListMembers() []config.Address
}

// Store has the retained copies of one pool. Its methods are safe for concurrent use.
type Store struct {
	// Set once.
	cfg          *config.Assets
	createdAt    time.Time
	pool         Pool
	directory    directory
	budget       *memoryBudget
	log          hclog.Logger
	logThrottle  rate.Sometimes
	writer       writer
	fetcher      *fetcher
	fetchHistory fetchHistory

	poolState atomic.Pointer[poolState]
	// savedLastChange is the state file's LastChange. It is needed after a restart, when
	// Pool.LastChange returns zero.
	savedLastChange atomic.Int64
	isLoaded        atomic.Bool // the directory has been read at least once

	// scanMu is held while the directory is read, and while a file and its entry are added or removed.
	scanMu       sync.Mutex
	knownVersion uint64 // the sharedState.Version that the index reflects

	// mu is never held during disk access.
	mu        sync.Mutex
	index     index
	admission admission
}

// poolState is a cached snapshot of the pool's deploy state. Reading that state from the pool takes a
// lock that all pools share.
type poolState struct {
	upstream.DeployState
	lastChange time.Time
}

// isPurged reports whether a purge that is in effect at now covers e.
func (p *poolState) isPurged(e *entry, now time.Time) bool {
	return slices.ContainsFunc(p.Purges, func(purge upstream.AssetPurge) bool { return !now.Before(purge.EffectiveAt) && e.isCoveredBy(purge) })
}

// isCovered is like isPurged, but includes the purges that are not in effect yet.
func (p *poolState) isCovered(e *entry) bool { return slices.ContainsFunc(p.Purges, e.isCoveredBy) }

func newStore(cfg *config.Assets, pool Pool, path string, budget *memoryBudget, fetcher *fetcher, log hclog.Logger) *Store {
	s := &Store{
		cfg: cfg, createdAt: time.Now(), pool: pool, directory: directory(path), budget: budget, fetcher: fetcher, log: log,
		logThrottle: rate.Sometimes{Interval: time.Minute}, index: newIndex(), admission: newAdmission(),
	}
	s.writer.store = s
	return s
}

// getMaxBytes returns the space for copies, which excludes the state file.
func (s *Store) getMaxBytes() int64 { return s.cfg.MaxSize - blockSize }

func (s *Store) getLastChange() time.Time {
	lastChange := s.pool.LastChange()
	if saved := s.savedLastChange.Load(); saved != 0 && time.Unix(0, saved).After(lastChange) {
		return time.Unix(0, saved)
	}
	return lastChange
}

// refreshPoolState reads the pool's state. It may block, so a task must call it through
// Waiter.RunBlocking.
func (s *Store) refreshPoolState() *poolState {
	state := &poolState{lastChange: s.pool.LastChange()} // read first, so that a concurrent change makes the snapshot outdated
	state.DeployState = s.pool.GetDeployState()
	s.poolState.Store(state)
	return state
}

// refreshIndex updates the index with the changes that other processes have made to the directory. It
// returns the content of the state file.
func (s *Store) refreshIndex() (sharedState, error) {
	s.scanMu.Lock()
	defer s.scanMu.Unlock()
	state, err := s.directory.readState()
	if err != nil {
		return state, err
	}
	if !s.isLoaded.Load() {
		s.restoreLastChange(state)
	} else if state.Version == s.knownVersion {
		return state, nil
	}
	if err := s.scanDirectory(); err != nil {
		return state, err
	}
	// An odd version means that a change is in progress. It is rounded down, so that each call scans
	// again until the change is complete.
	s.knownVersion = state.Version &^ 1
	s.isLoaded.Store(true)
	return state, nil
}

// restoreLastChange sets savedLastChange at startup. The pool's members can differ from the saved
// members if they changed while the gateway was down, or just before it was killed. The current time
// then counts as the time of the change.
func (s *Store) restoreLastChange(state sharedState) {
	if state.MembersKey != (digest{}) && s.pool.LastChange().IsZero() && state.MembersKey != s.computeMembersKey() {
		state.LastChange = time.Now().UnixNano()
	}
	s.savedLastChange.Store(state.LastChange)
}

func (s *Store) computeMembersKey() digest {
	var names []string
	for _, member := range s.pool.ListMembers() {
		names = append(names, member.String())
	}
	slices.Sort(names)
	var b []byte
	for _, name := range names {
		b = append(append(b, name...), '\n')
	}
	return computeDigest(b)
}

// scanDirectory makes the index match the files. The caller holds scanMu.
func (s *Store) scanDirectory() error {
	fileNames, err := s.directory.listCopyFiles()
	if err != nil {
		return err
	}
	for _, name := range s.removeUnlisted(fileNames) {
		switch c, err := openCopyFile(s.directory.getPath(name)); {
		case err == nil:
			c.file.Close()
			s.mu.Lock()
			s.index.add(&entry{
				metadata: c.header.Metadata, fileName: name, usage: c.prefix.Usage, savedUsage: c.prefix.Usage,
				diskBytes: computeDiskBytes(int64(c.prefix.HeaderSize), c.prefix.BodySize),
			})
			s.mu.Unlock()
		case errors.Is(err, errInvalidFile):
			s.reportError(errors.Join(err, s.directory.removeFile(name)))
		case !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	return nil
}

// removeUnlisted removes the written entries that are not in fileNames, and returns the names that have no entry.
func (s *Store) removeUnlisted(fileNames []string) (unknownNames []string) {
	isListed := make(map[string]bool, len(fileNames))
	for _, name := range fileNames {
		isListed[name] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, e := range s.index.byFileName {
		if e.isOnDisk() && !isListed[name] {
			s.index.remove(e)
		}
	}
	return slices.DeleteFunc(fileNames, func(name string) bool { return s.index.byFileName[name] != nil })
}

func (s *Store) reportError(err error) {
	s.logThrottle.Do(func() {
		s.log.Warn("cannot access retained assets; some may be unavailable after a deploy", "error", err)
	})
}

func (s *Store) isEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.index.byFileName) == 0
}

// mayHaveCopies reports whether purge applies to a copy in the index. It also returns true if the
// index is not loaded yet or a recording is in progress.
func (s *Store) mayHaveCopies(purge upstream.AssetPurge) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.index.byFileName {
		if e.isCoveredBy(purge) {
			return true
		}
	}
	return !s.isLoaded.Load() || len(s.admission.recordingCounts) > 0
}
