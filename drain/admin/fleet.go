package admin

import (
	"context"
	"net/http"
	"net/url"

	"github.com/ebbgate/ebbgate/drain"
)

func (h handler) handleForget(r *http.Request, q *query) (drain.Forgotten, error) {
	return h.submitOperation(r, q, controller.Forget, r.PathValue("member"))
}

// Forget removes an unresponsive member from the fleet.
func (c *Client) Forget(ctx context.Context, member string) (drain.Forgotten, error) {
	return c.call[drain.Forgotten](ctx, http.MethodDelete, "/v1/fleet/members/"+url.PathEscape(member), url.Values{})
}
