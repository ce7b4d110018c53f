package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/ebbgate/ebbgate/drain/admin"
)

type upgradeCmd struct {
	Force bool `help:"Use the config file's upstreams even where they conflict with changes made by add, remove or deploy."`
	outputFlags
	adminFlags
}

func (c upgradeCmd) Run() error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	upgraded, err := client.Upgrade(context.Background(), c.Force)
	if errors.Is(err, admin.ErrNotRunning) && c.Admin == "" {
		return fmt.Errorf("%w; if you changed admin.socket or state_dir, pass the old socket path with --admin", err)
	}
	if err != nil {
		return err
	}
	return c.printResult(upgraded, func(result admin.Upgraded) {
		version := result.Version
		if result.Previous != result.Version {
			version += " (was " + result.Previous + ")"
		}
		fmt.Printf("generation %d serves version %s, after %v; connections moved: %d", result.Generation, version, result.Took, result.Moved)
		if result.Remaining > 0 {
			fmt.Printf(", remaining in the old generation: %d", result.Remaining)
		}
		fmt.Println()
	})
}
