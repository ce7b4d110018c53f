package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/poll"
	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/terminal"
	"github.com/ebbgate/ebbgate/drain"
	"github.com/ebbgate/ebbgate/drain/admin"
	"github.com/ebbgate/ebbgate/upstream"
)

const (
	// statusTimeout prevents a script from hanging on an unresponsive gateway.
	statusTimeout = 10 * time.Second
	watchInterval = time.Second
)

type statusCmd struct {
	Pool  string `arg:"" optional:"" help:"Show only this pool."`
	Watch bool   `short:"w" help:"Refresh the output every second, until interrupted."`
	outputFlags
	adminFlags
}

func (c statusCmd) Run() error {
	client, err := c.newClient()
	if err != nil {
		return err
	}
	status, err := c.fetchStatus(client)
	if err != nil {
		return err
	}
	if c.Watch {
		return c.watchStatus(client, status)
	}
	return c.printResult(status, printStatus)
}

// watchStatus prints the status every watchInterval. It prints fetch errors and continues, so that it
// keeps working across a restart of the gateway.
func (c statusCmd) watchStatus(client *admin.Client, status admin.Status) (err error) {
	for {
		if !c.JSON && term.IsTerminal(int(os.Stdout.Fd())) {
			fmt.Print("\x1b[H\x1b[J") // move the cursor to the top left and clear the screen
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, terminal.Escape(err.Error()))
		} else if err := c.printResult(status, func(s admin.Status) { printStatus(s); fmt.Println() }); err != nil {
			return err
		}
		time.Sleep(watchInterval)
		status, err = c.fetchStatus(client)
	}
}

// fetchStatus returns the gateway's status, restricted to c.Pool if that is set.
func (c statusCmd) fetchStatus(client *admin.Client) (admin.Status, error) {
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	status, err := client.Status(ctx)
	if err != nil || c.Pool == "" {
		return status, err
	}
	pool, err := status.Pool(c.Pool)
	status.Pools = []upstream.PoolStatus{pool}
	status.Orders = slices.DeleteFunc(status.Orders, func(d drain.Progress) bool { return !slices.Contains(d.Pools, c.Pool) })
	status.Deploys = slices.DeleteFunc(status.Deploys, func(p drain.DeployProgress) bool { return p.Pool != c.Pool })
	status.Pauses = slices.DeleteFunc(status.Pauses, func(p drain.PauseProgress) bool { return p.Pool != c.Pool })
	return status, err
}

func printStatus(status admin.Status) {
	printGateway(status)
	printGenerations(status.Generations)
	printFleet(status.Fleet)
	printCertificates(status.Certificates)
	printCertificateWarnings(status.Certificates, time.Now())
	printPools(status.Pools)
	printOperations(status.Orders, status.Pauses)
	printDeploys(status.Deploys)
}

func printGateway(status admin.Status) {
	fmt.Printf("ebbgate %s, pid %d, on %s\n", status.Version, status.PID, strings.Join(status.Addresses.Listeners, ", "))
	if status.Stopping {
		fmt.Println("The gateway is stopping.")
	}
	for _, file := range []admin.OnDisk{status.Binary, status.Config} {
		if file.Changed {
			fmt.Printf("%s has changed on disk; run \"ebbgate upgrade\" to apply it.\n", terminal.Escape(file.Path))
		}
	}
	if failure := status.FailedUpgrade; failure != nil {
		fmt.Printf("An upgrade failed %s ago: %s\n", formatAge(failure.Time), terminal.EscapeLines(failure.Reason))
	}
}

func printGenerations(generations []admin.Generation) {
	var rows []string
	for _, g := range generations {
		rows = append(rows, fmt.Sprintf("%d\t%d\t%s\t%s\t%s\t%d\t%d\t%d\t%s",
			g.Number, g.PID, g.State, g.Version, formatAge(g.Started), g.Connections, g.Requests, g.Tunnels, formatIO(g.IO)))
	}
	printTable("GENERATION\tPID\tSTATE\tVERSION\tAGE\tCONNECTIONS\tREQUESTS\tTUNNELS\tIO", rows)
	for _, g := range generations {
		for _, remaining := range g.Remaining {
			fmt.Printf("Connections remaining in generation %d: %d, because %s.\n", g.Number, remaining.Connections, terminal.Escape(remaining.Description))
		}
	}
}

func formatIO(status drain.IOStatus) string {
	if status.Backend == "" {
		return "-"
	}
	return terminal.Escape(status.Backend + " (" + status.Reason + ")")
}

func printCertificates(certificates []admin.Certificate) {
	var rows []string
	for _, c := range certificates {
		expires := c.Expires.UTC().Format("2006-01-02 15:04 MST")
		if c.Expires.IsZero() {
			expires = "not yet obtained"
		}
		rows = append(rows, fmt.Sprintf("%.60s\t%s\t%s", terminal.Escape(strings.Join(c.Names, ", ")), expires, terminal.Escape(c.Source)))
	}
	printTable("CERTIFICATE\tEXPIRES\tSOURCE", rows)
}

func printPools(pools []upstream.PoolStatus) {
	var rows, notes []string
	for _, pool := range pools {
		for _, u := range pool.Upstreams {
			address := u.Address
			address.Scheme = u.Member.Scheme
			name := address.String()
			if u.Member != address {
				name += " (" + u.Member.Host + ")"
			}
			if u.Unverified {
				u.State = "unverified"
			}
			if u.Standby && u.State != upstream.StateStandby {
				name += " on standby"
			}
			if u.Weight > 1 {
				name += fmt.Sprintf(" weight %d", u.Weight)
			}
			rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%d\t%s",
				pool.Name, terminal.Escape(name), u.State, formatAge(u.Since), u.InFlight, terminal.Escape(u.Reason)))
		}
		if pool.Discovery != nil {
			notes = append(notes, formatDiscovery(pool.Name, pool.Discovery))
		}
		if len(pool.Upstreams) == 0 {
			notes = append(notes, fmt.Sprintf("Pool %s has no upstreams.\n", pool.Name))
		}
		if pool.Held > 0 {
			notes = append(notes, fmt.Sprintf("Requests queued in pool %s: %d\n", pool.Name, pool.Held))
		}
	}
	printTable("POOL\tUPSTREAM\tSTATE\tAGE\tIN FLIGHT\tREASON", rows)
	fmt.Print(strings.Join(notes, ""))
}

func formatDiscovery(pool string, discovery *upstream.Discovery) string {
	state := "has not responded yet"
	if !discovery.Answered.IsZero() {
		state = "last responded " + formatAge(discovery.Answered) + " ago"
	}
	if discovery.Problem != "" {
		state += ": " + discovery.Problem
	}
	return terminal.Escape(fmt.Sprintf("Pool %s gets its upstreams from %s, which %s", pool, discovery.Source, state)) + "\n"
}

func printOperations(drains []drain.Progress, pauses []drain.PauseProgress) {
	var rows []string
	for _, pause := range pauses {
		progress := fmt.Sprintf("%d queued, %s", pause.Held, formatPauseProgress(pause))
		rows = append(rows, fmt.Sprintf("pause of %s\t%s\t%v\t%s\t%s", pause.Pool, formatAge(pause.Start), getTimeLeft(pause.Until), progress, terminal.Escape(pause.Reason)))
	}
	for _, d := range drains {
		progress, expiry := d.Outcome.String(), "-"
		if !d.Done {
			progress = poll.FormatPending(d.InFlight, d.Waiting)
		} else if len(d.UsedBy) > 0 {
			progress += "; " + terminal.Escape(drain.FormatUsages(d.UsedBy))
		}
		if !d.Until.IsZero() {
			expiry = getTimeLeft(d.Until).String()
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s", terminal.Escape(d.Order.String()), formatAge(d.Start), expiry, progress, terminal.Escape(d.Reason)))
	}
	printTable("OPERATION\tAGE\tEXPIRES IN\tPROGRESS\tREASON", rows)
}

func printDeploys(deploys []drain.DeployProgress) {
	var rows []string
	for _, deploy := range deploys {
		rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s", deploy.Deploy, deploy.Phase, formatAge(deploy.Since), terminal.Escape(formatDeployProgress(deploy))))
	}
	printTable("DEPLOY\tPHASE\tAGE\tPROGRESS", rows)
	for _, deploy := range deploys {
		printPreviewLink(os.Stdout, deploy)
	}
}

func printTable(heading string, rows []string) {
	if len(rows) > 0 {
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintf(table, "\n%s\n%s\n", heading, strings.Join(rows, "\n"))
		table.Flush()
	}
}
