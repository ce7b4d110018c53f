package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// cores are the processors that a program may run on.
type cores []int

func (c cores) String() string {
	var numbers []string
	for _, core := range c {
		numbers = append(numbers, strconv.Itoa(core))
	}
	return strings.Join(numbers, ",")
}

// newCommand returns a command that runs only on these cores. A Go program derives GOMAXPROCS from its
// CPU affinity.
func (c cores) newCommand(path string, args ...string) *exec.Cmd {
	return exec.Command("taskset", slices.Concat([]string{"--cpu-list", c.String(), path}, args)...)
}

// pinCurrentProcess pins this process, because its clients and echo servers are part of the load.
func (c cores) pinCurrentProcess() error {
	output, err := exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", c.String(), strconv.Itoa(os.Getpid())).CombinedOutput()
	if err != nil {
		return fmt.Errorf("taskset: %w: %s", err, output)
	}
	runtime.GOMAXPROCS(len(c))
	return nil
}
