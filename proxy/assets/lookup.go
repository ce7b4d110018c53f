package assets

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"time"
)

// OpenCopy is called after a miss. It returns the copy that matches req, or nil. The caller must close
// the copy.
//
// Only the task of waiter may read the copy. Other tasks continue to run while it waits for the disk.
func (s *Store) OpenCopy(req *Request, waiter Waiter) *Copy {
	now := waiter.Now()
	if s.isLoaded.Load() && !s.isInRetention(now) {
		s.recordAbsence(req.computeResourceKey())
		return nil
	}
	var c *Copy
	if waiter.RunBlocking(func() { c = s.findAndOpenCopy(req, now) }); c != nil {
		c.waiter = waiter
	}
	return c
}

func (s *Store) isInRetention(now time.Time) bool {
	return now.Sub(s.getLastChange()) < s.cfg.Retention
}

// findAndOpenCopy is the part of OpenCopy that accesses the disk.
func (s *Store) findAndOpenCopy(req *Request, now time.Time) *Copy {
	resourceKey, state := req.computeResourceKey(), s.refreshPoolState()
	openMatchingCopy := func() *Copy {
		if e := s.findServableEntry(resourceKey, req, state, now); e != nil && s.isInRetention(now) {
			return s.openEntry(e, now)
		}
		return nil
	}
	if c := openMatchingCopy(); c != nil {
		return c
	}
	// The index may not be loaded yet, or another generation may have written or replaced the copy.
	if _, err := s.refreshIndex(); err != nil {
		s.reportError(err)
	}
	return openMatchingCopy()
}

// findServableEntry returns the newest copy that matches req. If the file name has a content hash, all
// copies have the same content, and a compressed one is preferred.
func (s *Store) findServableEntry(resourceKey digest, req *Request, state *poolState, now time.Time) *entry {
	isServable := func(e *entry) bool {
		return !e.isRevoked && !state.isPurged(e, now) && e.Variant.matchesRequest(req.Fields)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	compressed := s.index.findNewest(resourceKey, func(e *entry) bool { return e.HasContentHash && e.Variant.Encoding != "" && isServable(e) })
	if compressed != nil {
		return compressed
	}
	return s.index.findNewest(resourceKey, isServable)
}

// recordAbsence is called after a miss. It marks the resource's copies as missing, and starts their
// retention period at the time of the pool's last change. The period keeps that start even if the pool
// changes again.
//
// A copy is marked only if the pool has changed since an upstream last served the asset. No copy is
// marked during a canary or a preview, because the other release may have the asset.
func (s *Store) recordAbsence(resourceKey digest) {
	lastChange, state := s.getLastChange(), s.poolState.Load()
	if lastChange.IsZero() || state != nil && state.IsStaging {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.index.byResource[resourceKey] {
		if !e.usage.isMissing() && lastChange.UnixNano() > e.usage.SeenAt {
			e.usage.MissingSince = lastChange.UnixNano()
			s.writer.requestSweep()
		}
	}
}

// openEntry returns nil if e has expired or its file cannot be read.
func (s *Store) openEntry(e *entry, now time.Time) *Copy {
	c, saved, err := s.openContent(e)
	if err != nil {
		s.handleOpenError(e, err)
		return nil
	}
	s.mu.Lock()
	e.usage, e.servedAt = e.usage.merge(saved), now.UnixNano()
	isExpired := e.usage.isExpired(now, s.cfg.Retention)
	s.mu.Unlock()
	if isExpired {
		c.Close()
		return nil
	}
	s.recordAbsence(e.ResourceKey)
	return c
}

// openContent opens e. It also returns the usage that is stored in the file, because another
// generation may have updated that usage.
func (s *Store) openContent(e *entry) (*Copy, usage, error) {
	s.mu.Lock()
	inMemory := e.content
	s.mu.Unlock()
	if inMemory != nil {
		return &Copy{fields: inMemory.fields, body: io.NewSectionReader(bytes.NewReader(inMemory.body), 0, int64(len(inMemory.body)))}, usage{}, nil
	}
	c, err := openCopyFile(s.directory.getPath(e.fileName))
	if err != nil {
		return nil, usage{}, err
	}
	return &Copy{fields: c.header.Fields, body: io.NewSectionReader(c.file, c.getBodyOffset(), c.prefix.BodySize), file: c.file}, c.prefix.Usage, nil
}

// handleOpenError revokes e if its file is lost, so that the asset can be recorded again.
func (s *Store) handleOpenError(e *entry, err error) {
	isMissing := errors.Is(err, fs.ErrNotExist)
	if !isMissing {
		s.reportError(err)
	}
	if isMissing || errors.Is(err, errInvalidFile) {
		s.mu.Lock()
		defer s.mu.Unlock()
		e.isRevoked = true
		s.writer.requestSweep()
	}
}
