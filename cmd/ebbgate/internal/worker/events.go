package worker

import (
	"fmt"
	"strings"
	"time"

	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/proxy/accesslog"
	"github.com/ebbgate/ebbgate/upstream"
)

// maxAttemptsInEvent is how many of a failed request's last attempts its event lists.
const maxAttemptsInEvent = 5

func (c *components) recordProcessEvent(message string) {
	c.events.Record(drain.Event{Kind: drain.ProcessEvent, Message: message})
}

func (c *components) recordUpstreamEvent(event upstream.Event) {
	message := fmt.Sprintf("%s in %s is %s", event.Upstream, event.Pool, event.State)
	if event.Reason != "" {
		message += ": " + event.Reason
	}
	c.events.Record(drain.Event{Time: event.Time, Kind: drain.UpstreamEvent, Message: message})
}

// recordRequestFailure truncates and quotes the method, host and target, because
// the client controls them.
func (c *components) recordRequestFailure(record *accesslog.Record) {
	var message strings.Builder
	request := fmt.Sprintf("%.20s %.100s%.200s", record.Method, record.Host, record.Target)
	fmt.Fprintf(&message, "%d for %q: %s", record.Status, request, record.Error)
	if record.Cause != nil {
		fmt.Fprintf(&message, ": %.300v", record.Cause)
	}
	if record.QueueTime > 0 {
		fmt.Fprintf(&message, "; queued for %v", record.QueueTime.Round(time.Millisecond))
	}
	for _, attempt := range record.Attempts[max(len(record.Attempts)-maxAttemptsInEvent, 0):] {
		fmt.Fprintf(&message, "; %s: %s", attempt.Upstream, attempt.Verdict)
	}
	c.events.Record(drain.Event{Kind: drain.RequestEvent, Request: string(record.ID), Message: message.String()})
}
