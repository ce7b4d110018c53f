package rewrite

import (
	"bytes"

	"github.com/ebbgate/ebbgate/upstream"
)

// State is what a Rewriter has derived from a request and needs for its response. It is part of the
// handover format, so its field names must not change.
type State struct {
	IsHTTPS       bool
	AffinityToken []byte
	Release       *ReleaseState // nil unless BeginRelease was called
}

// ReleaseState has the pending changes to the response for a canary or a preview.
type ReleaseState struct {
	PagePoolID       string
	SetCookies       [][]byte
	Pin              upstream.ReleasePin
	IsPrivate        bool
	ShouldClearCache bool
}

// Export returns r's state. The result shares no memory with r or the request. It omits the request's
// pin and preview cookies, which SetAffinity has already passed to the lease.
func (r *Rewriter) Export() State {
	state := State{IsHTTPS: r.isHTTPS, AffinityToken: bytes.Clone(r.affinityToken)}
	if release := r.release; r.hasRelease {
		state.Release = &ReleaseState{PagePoolID: release.pagePoolID, Pin: release.pin, IsPrivate: release.isPrivate, ShouldClearCache: release.shouldClearCache}
		for _, cookie := range release.setCookies {
			state.Release.SetCookies = append(state.Release.SetCookies, bytes.Clone(cookie))
		}
	}
	return state
}

// Import continues from state. Call it after Reset.
func (r *Rewriter) Import(state State) {
	r.isHTTPS, r.affinityToken, r.hasRelease = state.IsHTTPS, state.AffinityToken, state.Release != nil
	if release := state.Release; release != nil {
		r.release = &releaseState{
			pagePoolID: release.PagePoolID, setCookies: release.SetCookies, pin: release.Pin,
			isPrivate: release.IsPrivate, shouldClearCache: release.ShouldClearCache,
		}
	}
}
