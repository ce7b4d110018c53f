package assets

import (
	"slices"
	"time"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/proxy/message"
	"github.com/ebbgate/ebbgate/upstream"
)

// metadata describes a copy. It never changes, and is stored in the copy's file.
type metadata struct {
	ResourceKey digest  `json:"resource_key"`
	Variant     variant `json:"variant"`

	// These fields decide the order of eviction.
	PathKey  digest `json:"path_key"`
	SiteKey  digest `json:"site_key"`
	HasQuery bool   `json:"has_query,omitempty"`

	// These fields decide whether a later response has the same content.
	Fingerprint    digest `json:"fingerprint"`
	DeclaredLength int64  `json:"declared_length"` // may be message.UnknownLength
	HasContentHash bool   `json:"has_content_hash,omitempty"`

	// These fields decide whether an upstream.AssetPurge applies to the copy.
	Members   []config.Address `json:"members"`
	FetchedAt time.Time        `json:"fetched_at"` // when the request began
}

// hasSameContent reports whether a response with the given fingerprint and length has the same content
// as the copy. If the file name has a content hash, only the lengths need to match. Two upstreams can
// send different fingerprints for identical files, because ETag and Last-Modified often depend on the
// modification time.
func (m *metadata) hasSameContent(fingerprint digest, length int64) bool {
	return m.Fingerprint == fingerprint || m.HasContentHash && length != message.UnknownLength && m.DeclaredLength == length
}

func (m *metadata) isCoveredBy(purge upstream.AssetPurge) bool {
	isFromPurgedMember := len(purge.Members) == 0 ||
		slices.ContainsFunc(m.Members, func(member config.Address) bool { return slices.Contains(purge.Members, member) })
	return isFromPurgedMember && !m.FetchedAt.Before(purge.Since) && m.FetchedAt.Before(purge.Until)
}

// usage records when an asset was last served and when it went missing. It is the only part of a
// copy's file that changes. The times are Unix nanoseconds.
type usage struct {
	SeenAt int64 // when an upstream last served the asset
	// MissingSince is the start of the retention period. At the first miss, it is set to the time of
	// the pool's last change. The asset counts as missing only while MissingSince is later than
	// SeenAt.
	MissingSince int64
}

func (u usage) isMissing() bool { return u.MissingSince > u.SeenAt }

// merge combines what two processes have observed.
func (u usage) merge(other usage) usage {
	merged := usage{SeenAt: max(u.SeenAt, other.SeenAt), MissingSince: min(u.MissingSince, other.MissingSince)}
	if !merged.isMissing() {
		merged.MissingSince = max(u.MissingSince, other.MissingSince)
	}
	return merged
}

// isExpired reports whether the asset has been missing for longer than retention.
func (u usage) isExpired(now time.Time, retention time.Duration) bool {
	return u.isMissing() && now.Sub(time.Unix(0, u.MissingSince)) >= retention
}

// usageSaveInterval limits how often the file of a frequently requested asset is updated.
const usageSaveInterval = 10 * time.Minute

// entry is a copy in the index.
type entry struct {
	// Set once.
	metadata
	fileName  string
	diskBytes int64

	// Store.mu guards these fields.
	content          *content // nil once the file is written
	usage            usage
	savedUsage       usage // the usage that is stored in the file
	servedAt         int64 // when this process last served the copy, in Unix nanoseconds
	replacementCount int   // how many recent copies preceded this one; see mayBeReplaced
	isRevoked        bool  // must not be served, because the asset is now private or the file is lost
}

func (e *entry) isOnDisk() bool { return e.content == nil }

// getLastUse returns when an upstream or this process last served the asset, in Unix nanoseconds.
func (e *entry) getLastUse() int64 { return max(e.usage.SeenAt, e.servedAt) }

func (e *entry) hasUnsavedUsage() bool {
	return e.usage.MissingSince != e.savedUsage.MissingSince || e.usage.isMissing() != e.savedUsage.isMissing() ||
		time.Duration(e.usage.SeenAt-e.savedUsage.SeenAt) >= usageSaveInterval
}

// The upstreams of a pool may always send different validators for one asset, so that each response
// seems to have new content. These constants limit how often the asset's copy is replaced.
const (
	maxReplacementCount = 3
	replacementInterval = 10 * time.Minute
)

// countRecentReplacements returns the replacementCount of a copy that replaces e at now.
func (e *entry) countRecentReplacements(now, lastChange time.Time) int {
	if lastChange.After(e.FetchedAt) || now.Sub(e.FetchedAt) >= replacementInterval {
		return 0
	}
	return e.replacementCount + 1
}

func (e *entry) mayBeReplaced(now, lastChange time.Time) bool {
	return e.countRecentReplacements(now, lastChange) <= maxReplacementCount
}
