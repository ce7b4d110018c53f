package main

import (
	"context"
	"fmt"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/terminal"
	"github.com/ebbgate/ebbgate/drain"
)

type localFlags struct {
	Local bool `help:"In a fleet, apply the operation to this gateway only. This works without etcd."`
}

type fleetCmd struct {
	Forget forgetCmd `cmd:"" help:"Remove an unresponsive member that is permanently down, so that drains stop waiting for it."`
}

type forgetCmd struct {
	Member string `arg:"" help:"The member's name, as shown by status."`
	outputFlags
	adminFlags
}

func (c forgetCmd) Run() error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	forgotten, err := client.Forget(context.Background(), c.Member)
	if err != nil {
		return err
	}
	return c.printResult(forgotten, func(f drain.Forgotten) {
		fmt.Printf("%s is no longer a member, and no drain waits for it\n", terminal.Escape(f.Member))
	})
}

func printFleet(fleet *drain.FleetStatus) {
	if fleet == nil {
		return
	}
	if fleet.Error != "" {
		fmt.Printf("\nFleet %s is unreachable: %s\n", fleet.Name, terminal.Escape(fleet.Error))
	}
	var rows []string
	for _, member := range fleet.Members {
		if member.Name == fleet.Member {
			member.Name += " (this gateway)"
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%d\t%d\t%s",
			fleet.Name, terminal.Escape(member.Name), member.State, terminal.Escape(member.Version), member.Generation, member.InFlight, formatIO(member.IO)))
	}
	printTable("FLEET\tMEMBER\tSTATE\tVERSION\tGENERATION\tPENDING REQUESTS\tIO", rows)
}
