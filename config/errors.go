package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Error lists the problems of a config file, sorted by line.
type Error struct {
	File     string
	Problems []Problem
}

// Problem is one error in a config file. Its Message includes how to fix it.
type Problem struct {
	Line    int
	Key     string // such as "routes[0].pool"; empty for a YAML syntax error
	Message string
}

// Error returns one line for each problem, in the file:line: format that editors recognize.
func (e *Error) Error() string {
	const maxPrinted = 20
	var lines []string
	for i, p := range e.Problems {
		if i == maxPrinted {
			lines = append(lines, fmt.Sprintf("%s: and at least %d more", e.File, len(e.Problems)-maxPrinted))
			break
		}
		if p.Key != "" {
			p.Message = p.Key + ": " + p.Message
		}
		lines = append(lines, fmt.Sprintf("%s:%d: %s", e.File, p.Line, p.Message))
	}
	return strings.Join(lines, "\n")
}

// errorList collects problems, so that one load reports all of them.
type errorList struct {
	fileName   string
	problems   []Problem
	failedKeys map[string]bool // the keys that have a problem at or below them
}

// isFull reports whether maxProblems has been reached. Callers then skip further checks, because
// computing a suggestion can scan the whole file, and a generated file can have an error on every
// line.
func (l *errorList) isFull() bool { return len(l.problems) == maxProblems }

const maxProblems = 100

func (l *errorList) addError(line int, key, message string) {
	if !l.isFull() {
		l.problems = append(l.problems, Problem{Line: line, Key: key, Message: message})
	}
	for ; key != ""; key = getParentKey(key) {
		l.failedKeys[key] = true
	}
}

// hasError reports whether there is a problem at or below key. Validation uses it to suppress errors
// that are only a consequence of that problem.
func (l *errorList) hasError(key string) bool { return l.failedKeys[key] }

func (l *errorList) toError() error {
	if len(l.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(l.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return &Error{File: l.fileName, Problems: l.problems}
}

func joinKey(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

func formatItemKey(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }

func getParentKey(key string) string { return key[:max(0, strings.LastIndexAny(key, ".["))] }
