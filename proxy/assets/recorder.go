package assets

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
)

// ObserveResponse decides whether to record resp. Call it for each response to an asset request that
// is not a miss. It does not use the disk.
//
// It returns a Recorder if the store needs a copy of resp, and otherwise nil. resp itself cannot be
// recorded if it is a 304 or if req may have credentials. In those cases, an anonymousFetch obtains
// the copy and the result is nil.
func (s *Store) ObserveResponse(req *Request, resp *message.Response, waiter Waiter) *Recorder {
	if resp.Status != http.StatusOK && resp.Status != http.StatusPartialContent && resp.Status != http.StatusNotModified {
		return nil
	}
	resourceKey, policy, now := req.computeResourceKey(), parseCachePolicy(resp.Fields), waiter.Now()
	// Many servers mark a response private only because its request had a session. A private response
	// therefore revokes the copies only if the request had no credentials.
	hasCopies := s.recordPresence(resourceKey, resp.Status == http.StatusOK && policy.isPrivate && !req.hasCredentials(), now)
	if resp.Status == http.StatusPartialContent || req.IsHead {
		return nil
	}
	// A 304 also causes a fetch, because a client that revalidates an asset will need the copy after a
	// deploy.
	isRevalidation := resp.Status == http.StatusNotModified
	if hasCopies && (isRevalidation || s.hasCurrentCopy(resourceKey, req, resp, waiter)) || !s.canRetain(req, resp, policy) {
		return nil
	}
	if isRevalidation || !req.isAnonymous(resp.Fields) {
		s.fetcher.startFetch(s, req.cloneAnonymously(resp.Fields), resp, now)
		return nil
	}
	return s.startRecorder(resourceKey, req, resp, now)
}

// canRetain reports whether resp is retainable and not too large for the store.
func (s *Store) canRetain(req *Request, resp *message.Response, policy cachePolicy) bool {
	return resp.Length <= min(s.getMaxBytes(), maxMemoryBytes) && isRetainable(req, resp.Fields, policy, s.cfg.Paths)
}

// recordPresence records that an upstream has a resource, and reports whether the resource has copies.
// If isPrivate is set, it revokes them.
func (s *Store) recordPresence(resourceKey digest, isPrivate bool, now time.Time) (hasCopies bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries := s.index.byResource[resourceKey]
	for _, e := range entries {
		if wasMissing := e.usage.isMissing(); wasMissing || isPrivate && !e.isRevoked {
			s.writer.requestSweep()
		}
		e.usage.SeenAt, e.isRevoked = max(e.usage.SeenAt, e.usage.MissingSince, now.UnixNano()), e.isRevoked || isPrivate
	}
	return len(entries) > 0
}

// hasCurrentCopy reports whether the store has a copy that resp should not replace.
func (s *Store) hasCurrentCopy(resourceKey digest, req *Request, resp *message.Response, waiter Waiter) bool {
	if state := s.poolState.Load(); state == nil || !state.lastChange.Equal(s.pool.LastChange()) { // after a purge that changes no members, the sweep refreshes the state
		waiter.RunBlocking(func() { s.refreshPoolState() })
	}
	state, now := s.poolState.Load(), waiter.Now()
	v, fingerprint := newVariant(req.Fields, resp.Fields), computeFingerprint(resp)
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.index.findNewest(resourceKey, func(e *entry) bool { return e.Variant == v })
	return e != nil && !e.isRevoked && !state.isCovered(e) && (e.hasSameContent(fingerprint, resp.Length) || !e.mayBeReplaced(now, s.getLastChange()))
}

func (s *Store) startRecorder(resourceKey digest, req *Request, resp *message.Response, now time.Time) *Recorder {
	e := &entry{metadata: metadata{
		ResourceKey: resourceKey, Variant: newVariant(req.Fields, resp.Fields),
		PathKey: req.computePathKey(), SiteKey: computeDigest(req.appendSite(nil)), HasQuery: bytes.ContainsRune(req.Target, '?'),
		Fingerprint: computeFingerprint(resp), DeclaredLength: resp.Length, HasContentHash: hasContentHash(getPath(req.Target)),
		FetchedAt: req.StartTime.Round(0),
	}, usage: usage{SeenAt: now.UnixNano()}}
	e.content = new(content)
	r := s.admitRecorder(e, max(resp.Length, 0), now)
	if r == nil {
		return nil
	}
	for _, f := range resp.Fields {
		if isRetainedHeader(f.Name) {
			e.content.fields = append(e.content.fields, storedField{string(f.Name), bytes.Clone(f.Value)})
		}
	}
	return r
}

// admitRecorder returns a Recorder for e with memory for bodySize bytes, or nil if a limit is reached.
func (s *Store) admitRecorder(e *entry, bodySize int64, now time.Time) *Recorder {
	s.mu.Lock()
	isAdmitted, isAdditional := s.admission.admitEntry(e, &s.index, now)
	s.mu.Unlock()
	if !isAdmitted {
		return nil
	}
	r := &Recorder{store: s, entry: e, isAdditional: isAdditional}
	if !r.growBody(bodySize) {
		r.Close()
		return nil
	}
	return r
}

// A Recorder is a [message.Source] that copies a response body to memory as the body is read. Once the
// body is complete, the copy can be served. It is written to disk in the background. Call Attach
// before Next, and Close at the end.
type Recorder struct {
	message.Source
	store        *Store
	entry        *entry // nil after the copy has been committed or discarded
	isAdditional bool
}

// Attach sets the response body to record. members are the pool's members that resolve to the
// responding upstream. body must return an error if it is truncated. A body that is delimited by the
// close of its connection cannot do that, and must not be attached.
func (r *Recorder) Attach(body message.Source, members []config.Address) {
	r.Source, r.entry.Members = body, members
}

// Next implements [message.Source].
func (r *Recorder) Next() ([]byte, error) {
	chunk, err := r.Source.Next()
	switch {
	case r.entry == nil:
	case err == io.EOF:
		r.commitCopy()
	case err != nil:
	case r.growBody(int64(len(chunk))):
		r.entry.content.body = append(r.entry.content.body, chunk...)
	default:
		r.Close()
	}
	return chunk, err
}

// growBody ensures capacity for size more bytes, and reports whether the limits allow that.
func (r *Recorder) growBody(size int64) bool {
	c := r.entry.content
	requiredBytes, maxBytes := int64(len(c.body))+size, min(r.store.getMaxBytes(), maxMemoryBytes-entryOverhead)
	if c.body != nil && requiredBytes <= int64(cap(c.body)) {
		return true
	}
	capacity := min(max(requiredBytes, 2*int64(cap(c.body))), maxBytes)
	if requiredBytes > maxBytes || !r.store.budget.tryReserve(capacity+entryOverhead-c.reservedBytes, r.isAdditional) {
		return false
	}
	c.body, c.reservedBytes = append(make([]byte, 0, capacity), c.body...), capacity+entryOverhead
	return true
}

func (r *Recorder) commitCopy() {
	s, e, c := r.store, r.entry, r.entry.content
	var err error
	c.encodedHeader, err = json.Marshal(fileHeader{e.metadata, c.fields})
	e.fileName, e.diskBytes = rand.Text()+copyFileSuffix, computeDiskBytes(int64(len(c.encodedHeader)), int64(len(c.body)))
	hasDeclaredLength := e.DeclaredLength == message.UnknownLength || e.DeclaredLength == int64(len(c.body))
	if err != nil || !hasDeclaredLength || len(c.encodedHeader) > maxHeaderSize || e.diskBytes > s.getMaxBytes() {
		r.Close()
		return
	}
	r.entry = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	if previous := s.index.findNewest(e.ResourceKey, func(other *entry) bool { return other.Variant == e.Variant }); previous != nil {
		e.replacementCount = previous.countRecentReplacements(e.FetchedAt, s.getLastChange())
	}
	s.admission.recordingCounts.add(e.PathKey, -1)
	s.index.add(e)
	s.writer.enqueueEntry(e)
}

// Close discards the copy if the body is incomplete. Next continues to return the body after Close.
func (r *Recorder) Close() {
	s, e := r.store, r.entry
	if e == nil {
		return
	}
	r.entry = nil
	s.budget.release(e.content.reservedBytes)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admission.recordingCounts.add(e.PathKey, -1)
}
