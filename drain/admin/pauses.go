package admin

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/ebbgate/ebbgate/drain"
)

// PauseLimit is the default maximum duration of a pause.
const PauseLimit = time.Minute

func (h handler) handlePause(r *http.Request, q *query) (drain.PauseProgress, error) {
	request := drain.PauseRequest{Pool: r.PathValue("pool"), Max: q.getDuration("max", PauseLimit), Reason: q.getString("reason")}
	deadline := time.Now().Add(q.getWaitTimeout(unlimitedWait, unlimitedWait))
	progress, err := h.submitOperation(r, q, controller.Pause, request)
	if err == nil {
		progress, err = h.waitForOperation(r, q, controller.AwaitPaused, request.Pool, deadline)
	}
	if err == nil {
		err = progress.Err()
	}
	return progress, err
}

func (h handler) handlePauseProgress(r *http.Request, q *query) (drain.PauseProgress, error) {
	deadline := time.Now().Add(q.getWaitTimeout(0, unlimitedWait))
	return h.waitForOperation(r, q, controller.AwaitPaused, r.PathValue("pool"), deadline)
}

func (h handler) handleResume(r *http.Request, q *query) (drain.PauseProgress, error) {
	return h.submitOperation(r, q, controller.Resume, r.PathValue("pool"))
}

// Pause makes a pool queue its new requests. It does not wait for in-flight requests to finish.
func (c *Client) Pause(ctx context.Context, request drain.PauseRequest) (drain.PauseProgress, error) {
	values := url.Values{"wait": {"false"}, "max": {request.Max.String()}, "reason": {request.Owner.EncodeReason(request.Reason)}}
	return c.call[drain.PauseProgress](ctx, http.MethodPut, formatPoolPath(request.Pool, "pause"), values)
}

// Resume ends the pool's pause, if it has one.
func (c *Client) Resume(ctx context.Context, pool string) (drain.PauseProgress, error) {
	return c.call[drain.PauseProgress](ctx, http.MethodDelete, formatPoolPath(pool, "pause"), url.Values{})
}

// AwaitPaused waits until the pool has no request in flight, the pause ends, or deadline is
// reached. It returns the pause's progress.
func (c *Client) AwaitPaused(ctx context.Context, pool string, deadline time.Time) (drain.PauseProgress, error) {
	return c.longPoll[drain.PauseProgress](ctx, formatPoolPath(pool, "pause"), url.Values{}, deadline)
}
