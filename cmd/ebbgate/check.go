package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/internal/terminal"
	"github.com/ebbgate/ebbgate/config"
)

type checkCmd struct {
	configSourceFlags
	outputFlags
}

// checkResult is the --json output of the check command.
type checkResult struct {
	Valid    bool          `json:"valid"`
	Problems []configError `json:"problems"`
}

type configError struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Key     string `json:"key,omitempty"`
	Message string `json:"message"`
}

func (c checkCmd) Run() error {
	cfg, err := c.loadAndCheckConfig()
	return errors.Join(err, c.printResult(checkResult{err == nil, listConfigErrors(err)}, func(result checkResult) {
		if result.Valid {
			fmt.Printf("%s is valid: %s, %s, %s\n", terminal.Escape(cmp.Or(cfg.Path, "the command line")),
				english.Plural(len(cfg.Listeners), "listener", ""),
				english.Plural(len(cfg.Routes), "route", ""),
				english.Plural(len(cfg.Pools), "pool", ""))
		}
	}))
}

func listConfigErrors(err error) []configError {
	problems := []configError{}
	if fileErr, ok := errors.AsType[*config.Error](err); ok {
		for _, problem := range fileErr.Problems {
			problems = append(problems, configError{fileErr.File, problem.Line, problem.Key, problem.Message})
		}
	} else if err != nil {
		problems = append(problems, configError{Message: err.Error()})
	}
	return problems
}
