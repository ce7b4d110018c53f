package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/terminal"
	"github.com/ebbgate/ebbgate/drain"
)

type eventsCmd struct {
	Since   time.Duration `placeholder:"D" help:"Show only the events of the last D."`
	Request string        `placeholder:"ID" help:"Show only the failure of the request with this X-Request-Id."`
	Follow  bool          `short:"f" help:"Keep running and print new events as they occur."`
	outputFlags
	adminFlags
}

func (c eventsCmd) Run() error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	filter := drain.EventFilter{Request: c.Request}
	if c.Since != 0 {
		filter.Since = time.Now().Add(-c.Since)
	}
	eventCount := 0
	err = client.Events(context.Background(), filter, c.Follow, func(e drain.Event) error {
		eventCount++
		return c.printResult(e, printEvent)
	})
	if err == nil && eventCount == 0 {
		fmt.Fprintln(os.Stderr, c.explainNoEvents())
	}
	return err
}

func (c eventsCmd) explainNoEvents() string {
	period := ""
	if c.Since != 0 {
		period = fmt.Sprintf(" in the last %v", c.Since)
	}
	if c.Request == "" {
		return "there are no events" + period
	}
	return fmt.Sprintf("no failed request%s has the id %q; events keeps only the last 1,000 failures since the gateway started, "+
		"so look for it in the access log", period, c.Request)
}

func printEvent(event drain.Event) {
	if event.Request != "" {
		event.Message = event.Request + ": " + event.Message
	}
	fmt.Printf("%s  %-8s  %s\n", event.Time.Local().Format("2006-01-02 15:04:05.000"), event.Kind, terminal.Escape(event.Message))
}
