package admin

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/ebbgate/ebbgate/drain"
)

// handleEvents streams the event history as server-sent events. Unless follow is false, it then
// streams new events until this generation stops serving. Event IDs continue across an upgrade, so a
// client that reconnects with its last ID misses no event.
func (h handler) handleEvents(w http.ResponseWriter, r *http.Request) {
	q := parseQuery(r)
	filter := drain.EventFilter{After: q.getUint("after"), Request: q.getString("request")}
	if since := q.getDuration("since", 0); since > 0 {
		filter.Since = time.Now().Add(-since)
	}
	if lastEventID, err := strconv.ParseUint(r.Header.Get("Last-Event-ID"), 10, 64); err == nil {
		filter.After = lastEventID
	}
	follow := q.getBool("follow", true)
	if err := q.validate(); err != nil {
		writeProblem(w, toProblem(err))
		return
	}

	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	for {
		batch, changed := h.gateway.Events().Select(filter)
		for _, event := range batch {
			data, _ := json.Marshal(event) // cannot fail: an Event has only strings, numbers and a time
			fmt.Fprintf(w, "id: %d\ndata: %s\n\n", event.ID, data)
			filter.After = event.ID
		}
		if http.NewResponseController(w).Flush() != nil || !follow || changed == nil {
			return
		}
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

// Events calls handleEvent for each event that matches filter, oldest first. If follow is set, it
// continues with new events, across upgrades, until ctx is done or the gateway stops.
func (c *Client) Events(ctx context.Context, filter drain.EventFilter, follow bool, handleEvent func(drain.Event) error) error {
	for {
		response, err := c.send(ctx, http.MethodGet, "/v1/events", func() url.Values {
			values := url.Values{
				"after": {strconv.FormatUint(filter.After, 10)}, "request": {filter.Request},
				"follow": {strconv.FormatBool(follow)},
			}
			if !filter.Since.IsZero() {
				values.Set("since", time.Since(filter.Since).String())
			}
			return values
		})
		if err != nil {
			return err
		}
		lines := bufio.NewScanner(response.Body)
		lines.Buffer(nil, math.MaxInt) // a deploy event can list every upstream of a pool
		for lines.Scan() {
			var event drain.Event
			if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok && json.Unmarshal(data, &event) == nil {
				filter.After = event.ID
				if err := handleEvent(event); err != nil {
					response.Body.Close()
					return err
				}
			}
		}
		response.Body.Close()
		if !follow {
			return lines.Err()
		}
		time.Sleep(retryInterval)
	}
}
