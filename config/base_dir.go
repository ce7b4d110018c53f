package config

import (
	"errors"
	"path/filepath"
	"strings"
)

// baseDir is the directory against which relative paths are resolved.
type baseDir string

func (dir baseDir) parsePath(text string) (string, error) {
	switch {
	case text == "":
		return "", errEmptyValue
	case strings.HasPrefix(text, "~"):
		return "", errors.New(`starts with "~", which only a shell expands; write ${HOME}`)
	case filepath.IsAbs(text):
		return filepath.Clean(text), nil
	}
	return filepath.Abs(filepath.Join(string(dir), text))
}

func (dir baseDir) parseSocket(text string) (string, error) {
	path, err := dir.parsePath(strings.TrimPrefix(text, unixPrefix))
	if err != nil {
		return "", err
	}
	return parseSocketPath(path)
}

func (dir baseDir) parseUpstream(text string) (Address, error) {
	if _, ok := cutSocketPath(text); ok {
		path, err := dir.parseSocket(text)
		return Address{Path: path}, err
	}
	return parseAddress(text)
}

func (dir baseDir) parseAccessLog(text string) (string, error) {
	switch isEnabled, err := parseBool(text); {
	case isEnabled, strings.EqualFold(text, Stdout):
		return Stdout, nil
	case err == nil:
		return "", nil
	case strings.EqualFold(text, "stderr"), strings.EqualFold(text, "none"):
		return "", errors.New("would be treated as a file name; write false, stdout, or a path with a slash")
	}
	return dir.parsePath(text)
}
