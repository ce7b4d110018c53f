package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileSize is enough for tens of thousands of routes and pools. It prevents a wrong path, such as a
// log file or a device, from exhausting memory.
const maxFileSize = 4 << 20

// ComputeDigest returns the value that [Config.Digest] would have if path were loaded now.
func ComputeDigest(path string) (string, error) {
	f, err := readConfigFile(path)
	return f.digest, err
}

// configFile is a config file that has been read but not parsed.
type configFile struct {
	name    string // the path as the user specified it
	path    string // absolute, with symlinks unresolved
	digest  string
	content []byte
	text    string // UTF-8, with lines that end in \n
}

func readConfigFile(name string) (configFile, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return configFile{}, err
	}
	reader, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return configFile{}, fmt.Errorf("%s: %w; create it, or select another file with --config", path, fs.ErrNotExist)
	}
	if err != nil {
		return configFile{}, err
	}
	defer reader.Close()
	content, err := io.ReadAll(io.LimitReader(reader, maxFileSize+1))
	if err != nil {
		return configFile{}, err
	}
	if len(content) > maxFileSize {
		return configFile{}, fmt.Errorf("%s: the file is over 4MiB, the maximum size of a config; check the path", name)
	}
	return newConfigFile(name, path, content)
}

func newConfigFile(name, path string, content []byte) (configFile, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	if err != nil {
		return configFile{}, fmt.Errorf("%s: %w", name, err)
	}
	return configFile{
		name:    name,
		path:    path,
		digest:  fmt.Sprintf("%x", sha256.Sum256(content)),
		content: content,
		text:    lineBreakReplacer.Replace(string(text)),
	}, nil
}

// lineBreakReplacer normalizes line breaks as YAML 1.2 §5.4 does, so that the parser's line numbers can be
// used to quote a line in an error.
var lineBreakReplacer = strings.NewReplacer("\r\n", "\n", "\r", "\n")
