package admin

import (
	"context"
	"net/http"
	"net/url"

	"github.com/ebbgate/ebbgate/drain"
)

// handleClaimRoll writes no audit log entry, because a rolling restart renews its lease every few
// seconds. Its drains and pauses are audited.
func (h handler) handleClaimRoll(r *http.Request, q *query) (drain.Roll, error) {
	return h.callController(r, q, func(c controller) (drain.Roll, error) {
		return c.ClaimRoll(r.Context(), r.PathValue("pool"), r.PathValue("roll"))
	})
}

func (h handler) handleReleaseRoll(r *http.Request, q *query) (drain.Roll, error) {
	return h.callAndAudit(r, q, func(c controller) (drain.Roll, error) {
		return c.ReleaseRoll(r.Context(), r.PathValue("pool"), r.PathValue("roll"))
	})
}

// ClaimRoll acquires a lease that excludes deploys and other rolling restarts from pool for
// [drain.RollLease]. Calling it again with the same id renews the lease.
func (c *Client) ClaimRoll(ctx context.Context, pool, id string) (drain.Roll, error) {
	return c.call[drain.Roll](ctx, http.MethodPut, formatPoolPath(pool, "rolls/"+url.PathEscape(id)), url.Values{})
}

// ReleaseRoll releases the lease that ClaimRoll acquired with id.
func (c *Client) ReleaseRoll(ctx context.Context, pool, id string) (drain.Roll, error) {
	return c.call[drain.Roll](ctx, http.MethodDelete, formatPoolPath(pool, "rolls/"+url.PathEscape(id)), url.Values{})
}
