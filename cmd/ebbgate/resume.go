package main

import (
	"context"
	"fmt"

	"github.com/ebbgate/ebbgate/drain"
)

type resumeCmd struct {
	Pool poolName `arg:"" help:"The pool to resume."`
	outputFlags
	adminFlags
}

func (c resumeCmd) Run() error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	progress, err := client.Resume(context.Background(), string(c.Pool))
	if err != nil {
		return err
	}
	var expiredErr error
	if !progress.ExpiredAt.IsZero() {
		expiredErr = pauseExpiredError{fmt.Errorf("the pause of %s had already expired %s ago, and requests have been forwarded since; "+
			"check what they may have affected, and use a longer --max next time", progress.Pool, drain.Since(progress.ExpiredAt))}
	}
	return c.printResultAndError(expiredErr, progress, printPause)
}
