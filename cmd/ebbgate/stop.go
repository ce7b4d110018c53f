package main

import (
	"context"
	"fmt"

	"github.com/ebbgate/ebbgate/drain/admin"
)

type stopCmd struct {
	abortFlags
	outputFlags
	adminFlags
}

func (c stopCmd) Run() error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	stopped, err := client.Stop(context.Background())
	if err != nil {
		return err
	}
	return c.printResultAndError(c.checkAborted(stopped.Clean()), stopped, func(s admin.Stopped) { fmt.Println("stopped:", s) })
}
