package roll

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/terminal"
	"github.com/ebbgate/ebbgate/config"
)

// commandKillDelay is how long a canceled command has to exit after SIGTERM, before it is killed.
const commandKillDelay = 2 * time.Second

// Command is a [Restarter] that runs a local program without a shell. Its elements are the program
// and its arguments, in which {addr}, {host} and {port} are replaced for each member.
type Command []string

// Check returns an [*exec.Error] if the program does not exist or is not executable.
func (c Command) Check(member config.Address) error {
	_, err := exec.LookPath(c.expandArgs(member)[0])
	return err
}

// Restart runs the command for all members of batch concurrently, and waits until all have exited.
func (c Command) Restart(ctx context.Context, batch []config.Address) []error {
	errs := make([]error, len(batch))
	var commands sync.WaitGroup
	for i, member := range batch {
		args := c.expandArgs(member)
		fmt.Fprintln(os.Stderr, "running:", terminal.Escape(strings.Join(args, " ")))
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr // standard output is reserved for the Result
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		cmd.WaitDelay = commandKillDelay
		commands.Go(func() {
			if err := cmd.Run(); err != nil {
				errs[i] = fmt.Errorf("the command for %s failed: %w", member, err)
			}
		})
	}
	commands.Wait()
	return errs
}

// expandArgs replaces the placeholders. {host} and {port} are empty for a Unix socket.
func (c Command) expandArgs(member config.Address) []string {
	port := ""
	if member.Path == "" {
		port = strconv.Itoa(int(member.Port))
	}
	replacer := strings.NewReplacer("{addr}", member.String(), "{host}", member.Host, "{port}", port)
	args := make([]string, len(c))
	for i, arg := range c {
		args[i] = replacer.Replace(arg)
	}
	return args
}
