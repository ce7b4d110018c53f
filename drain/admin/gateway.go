package admin

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

func (h handler) handleStatus(r *http.Request, q *query) (Status, error) {
	if err := q.validate(); err != nil {
		return Status{}, err
	}
	return callOrForward[statusGetter](r, h.gateway, h.successor, func(g statusGetter) (Status, error) {
		return g.Status(r.Context())
	})
}

func (h handler) handleUpgrade(r *http.Request, q *query) (Upgraded, error) {
	force := q.getBool("force", false)
	if err := q.validate(); err != nil {
		return Upgraded{}, err
	}
	upgraded, err := h.gateway.Upgrade(r.Context(), force)
	h.logAudit(r, err)
	return upgraded, err
}

func (h handler) handleStop(r *http.Request, q *query) (Stopped, error) {
	if err := q.validate(); err != nil {
		return Stopped{}, err
	}
	h.logAudit(r, nil) // logged first, because a stop is never refused and the process may exit before Stop returns
	return h.gateway.Stop(r.Context())
}

// Status returns the gateway's current status.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return c.call[Status](ctx, http.MethodGet, "/v1/status", url.Values{})
}

// Upgrade starts a new generation, and waits until it is serving. If force is set, the config file's
// upstreams replace any conflicting membership changes that were made through the API.
func (c *Client) Upgrade(ctx context.Context, force bool) (Upgraded, error) {
	return c.call[Upgraded](ctx, http.MethodPost, "/v1/upgrade", url.Values{"force": {strconv.FormatBool(force)}})
}

// Stop shuts the gateway down gracefully, and waits until its requests have finished.
func (c *Client) Stop(ctx context.Context) (Stopped, error) {
	return c.call[Stopped](ctx, http.MethodPost, "/v1/stop", url.Values{})
}
