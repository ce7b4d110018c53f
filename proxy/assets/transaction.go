package assets

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

// transaction changes a Store's directory while it holds the directory's lock.
type transaction struct {
	store     *Store
	lock      directoryLock
	state     sharedState
	poolState *poolState
}

// runTransaction writes entries to disk. If needsSweep is set, it runs sweepCopies first.
func runTransaction(s *Store, entries []*entry, needsSweep bool) error {
	if len(entries) == 0 { // a pool without copies gets no directory
		if _, err := s.refreshIndex(); err != nil || s.isEmpty() {
			return err
		}
	}
	lock, err := s.directory.acquireLock()
	if err != nil {
		return err
	}
	defer lock.Close()
	t := transaction{store: s, lock: lock, poolState: s.refreshPoolState()}
	if t.state, err = s.refreshIndex(); err != nil {
		return err
	}
	if err := t.saveState(); err != nil {
		return err
	}
	if needsSweep {
		err = t.sweepCopies()
	}
	for _, e := range entries {
		if err == nil {
			err = t.writeEntry(e)
		}
	}
	if t.state.Version%2 == 1 {
		err = errors.Join(err, t.advanceVersion())
	}
	return err
}

// saveState stores the time of the pool's last change and a digest of its members, so that both
// survive a restart. It also stores this
// generation's limits, but never overwrites the limits of a newer generation.
func (t *transaction) saveState() error {
	s, savedState := t.store, t.state
	if lastChange := s.getLastChange(); !lastChange.IsZero() && lastChange.UnixNano() > t.state.LastChange {
		t.state.LastChange, t.state.MembersKey = lastChange.UnixNano(), s.computeMembersKey()
	} else if t.state.MembersKey == (digest{}) {
		t.state.MembersKey = s.computeMembersKey()
	}
	// A time in the future means that the clock has been set back.
	if configuredAt := time.Unix(0, t.state.Limits.ConfiguredAt); !configuredAt.After(s.createdAt) || configuredAt.After(time.Now()) {
		t.state.Limits = limits{s.createdAt.UnixNano(), s.getMaxBytes(), s.cfg.Retention}
	}
	if t.state == savedState {
		return nil
	}
	if err := t.lock.writeState(t.state); err != nil {
		return err
	}
	return t.lock.Sync()
}

func (t *transaction) advanceVersion() error {
	t.store.scanMu.Lock()
	defer t.store.scanMu.Unlock()
	t.state.Version++
	t.store.knownVersion = t.state.Version
	return t.lock.writeState(t.state)
}

// beginChange must precede the creation or removal of a copy's file.
func (t *transaction) beginChange() error {
	if t.state.Version%2 == 1 {
		return nil
	}
	return t.advanceVersion()
}

// sweepCopies saves the usage of the copies, deletes those that cannot be served any more, and
// applies a lowered assets.max_size.
func (t *transaction) sweepCopies() error {
	s := t.store
	for _, e := range t.listWrittenEntries((*entry).hasUnsavedUsage) {
		if err := t.saveUsage(e); err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.reportError(err) // the deletions may still succeed
		}
	}
	now := time.Now()
	isObsolete := func(e *entry) bool {
		return e.isRevoked || e.usage.isExpired(now, t.state.Limits.Retention) || t.poolState.isPurged(e, now)
	}
	if err := t.deleteEntries(t.listWrittenEntries(isObsolete)); err != nil {
		return err
	}
	return t.deleteEntries(t.listEntriesToEvict(nil))
}

func (t *transaction) listWrittenEntries(matches func(*entry) bool) (entries []*entry) {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	for _, e := range t.store.index.byFileName {
		if e.isOnDisk() && matches(e) {
			entries = append(entries, e)
		}
	}
	return entries
}

func (t *transaction) saveUsage(e *entry) error {
	s := t.store
	s.mu.Lock()
	current := e.usage
	s.mu.Unlock()
	saved, err := mergeUsageIntoFile(s.directory.getPath(e.fileName), current)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e.usage, e.savedUsage = e.usage.merge(saved), saved
	return nil
}

func (t *transaction) deleteEntries(entries []*entry) error {
	for _, e := range entries {
		if err := t.beginChange(); err != nil {
			return err
		}
		err := t.changeFile(func() error { return t.store.directory.removeFile(e.fileName) }, func() { t.store.index.remove(e) })
		if err != nil {
			return err
		}
	}
	return nil
}

// changeFile calls updateDisk and then updateIndex, so that no scan of the directory runs between them.
func (t *transaction) changeFile(updateDisk func() error, updateIndex func()) error {
	s := t.store
	s.scanMu.Lock()
	defer s.scanMu.Unlock()
	if err := updateDisk(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	updateIndex()
	return nil
}

// writeEntry writes e to disk. It skips e if an equal copy exists, or if selectEntriesToEvict would evict e
// itself.
func (t *transaction) writeEntry(e *entry) error {
	s := t.store
	replaced, isRedundant := t.findReplacedEntries(e)
	if isRedundant {
		return nil
	}
	if err := t.ensureFreeSpace(e.diskBytes); err != nil { // before any copy is deleted in favor of e
		return err
	}
	if err := t.deleteEntries(replaced); err != nil {
		return err
	}
	evictedEntries := t.listEntriesToEvict(e)
	if slices.Contains(evictedEntries, e) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.admission.fullUntil = time.Now().Add(admissionBackoff)
		return nil
	}
	if err := t.deleteEntries(evictedEntries); err != nil {
		return err
	}
	if err := t.createFile(e); err != nil {
		return errors.Join(err, s.directory.removeFile(temporaryFileName))
	}
	return nil
}

// ensureFreeSpace deletes the stale copies if the disk has no space for size more bytes. Normal
// eviction starts only at assets.max_size, which a smaller disk never reaches.
func (t *transaction) ensureFreeSpace(size int64) error {
	if t.store.directory.checkFreeSpace(size) == nil {
		return nil
	}
	if err := t.deleteEntries(t.listWrittenEntries(t.isStale)); err != nil {
		return err
	}
	return t.store.directory.checkFreeSpace(size)
}

// isStale reports whether e had already been unused for longer than the retention period when the pool
// last changed. The caller holds Store.mu.
func (t *transaction) isStale(e *entry) bool {
	return time.Duration(t.state.LastChange-e.getLastUse()) > t.state.Limits.Retention
}

// findReplacedEntries returns the written entries with the resource and variant of e. If one of them
// has the same content, e is redundant: a concurrent request or another generation has stored the asset.
func (t *transaction) findReplacedEntries(e *entry) (replaced []*entry, isRedundant bool) {
	t.store.mu.Lock()
	defer t.store.mu.Unlock()
	for _, other := range t.store.index.byResource[e.ResourceKey] {
		if !other.isOnDisk() || other.Variant != e.Variant {
			continue
		}
		if other.hasSameContent(e.Fingerprint, e.DeclaredLength) && !other.isRevoked && !t.poolState.isCovered(other) {
			other.usage = other.usage.merge(e.usage)
			return nil, true
		}
		replaced = append(replaced, other)
	}
	return replaced, e.isRevoked || t.poolState.isPurged(e, time.Now())
}

// listEntriesToEvict calls selectEntriesToEvict for the written entries and incoming, which may be nil.
func (t *transaction) listEntriesToEvict(incoming *entry) []*entry {
	s, maxBytes := t.store, t.state.Limits.MaxBytes
	var candidates []evictionCandidate
	s.mu.Lock()
	if s.index.diskBytes > maxBytes || len(s.index.byFileName) > maxCopyCount {
		candidates = make([]evictionCandidate, 0, len(s.index.byFileName))
		for _, e := range s.index.byFileName {
			if e.isOnDisk() || e == incoming {
				candidates = append(candidates, evictionCandidate{
					entry: e, usedAt: e.getLastUse(), isOnKnownSite: s.index.siteCounts[e.SiteKey] > 1, isStale: t.isStale(e),
				})
			}
		}
	}
	s.mu.Unlock()
	return selectEntriesToEvict(candidates, incoming, maxBytes)
}

func (t *transaction) createFile(e *entry) error {
	s := t.store
	s.mu.Lock()
	c, current := e.content, e.usage
	s.mu.Unlock()
	temporaryPath := s.directory.getPath(temporaryFileName)
	if err := writeCopyFile(temporaryPath, c, current); err != nil {
		return err
	}
	if err := t.beginChange(); err != nil {
		return err
	}
	return t.changeFile(func() error { return os.Rename(temporaryPath, s.directory.getPath(e.fileName)) }, func() {
		e.content, e.savedUsage = nil, current
		s.budget.release(c.reservedBytes)
	})
}
