package sampleapp

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// RequestLog is the path of a file in which apps record the POSTs that they run. Several apps may
// share one file, and an entry survives a SIGKILL of its writer.
type RequestLog string

func (l RequestLog) record(id, app string) error {
	file, err := os.OpenFile(string(l), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, id, app)
	return errors.Join(err, file.Close())
}

// Executions maps the ID of each POST to the names of the apps that ran it.
type Executions map[string][]string

// Read returns the entries that have been recorded so far.
func (l RequestLog) Read() (Executions, error) {
	text, err := os.ReadFile(string(l))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	executions := Executions{}
	for line := range strings.Lines(string(text)) {
		id, app, _ := strings.Cut(strings.TrimSpace(line), " ")
		executions[id] = append(executions[id], app)
	}
	return executions, nil
}
