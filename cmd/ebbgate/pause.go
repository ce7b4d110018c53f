package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/poll"
	"github.com/ebbgate/ebbgate/drain"
)

type pauseCmd struct {
	Pool   poolName      `arg:"" help:"The pool to pause."`
	Max    time.Duration `default:"${pause_limit}" help:"Resume automatically after this duration."`
	Reason string        `placeholder:"TEXT" help:"A note to show in status."`
	noWaitFlags
	outputFlags
	adminFlags
}

func (c pauseCmd) Run() error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	progress, err := client.Pause(context.Background(), drain.PauseRequest{Pool: string(c.Pool), Max: c.Max, Reason: c.Reason})
	if err == nil && !c.NoWait {
		progress, err = poll.WaitUntilPaused(context.Background(), client, progress)
	}
	if err != nil {
		return err
	}
	return c.printResultAndError(progress.Err(), progress, printPause)
}

func printPause(progress drain.PauseProgress) {
	if progress.Paused {
		fmt.Printf("%s is paused for up to %v: %s\n", progress.Pool, getTimeLeft(progress.Until), formatPauseProgress(progress))
	} else {
		fmt.Printf("%s is forwarding requests\n", progress.Pool)
	}
	if !progress.PreviousExpiredAt.IsZero() {
		fmt.Printf("an earlier pause of %s expired %s ago, and requests were forwarded until this pause began\n", progress.Pool, drain.Since(progress.PreviousExpiredAt))
	}
}

func formatPauseProgress(progress drain.PauseProgress) string {
	if progress.Done {
		return "no request in flight"
	}
	return poll.FormatPending(progress.InFlight, progress.Waiting)
}
