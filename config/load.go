package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Load reads and validates the file at path. If its content is invalid, the error is an [*Error] that
// lists every problem found.
func Load(path string) (*Config, error) {
	f, err := readConfigFile(path)
	if err != nil {
		return nil, err
	}
	return f.decodeConfig()
}

// Parse is like Load, but uses content instead of reading the file. path must be absolute.
func Parse(path string, content []byte) (*Config, error) {
	f, err := newConfigFile(path, path, content)
	if err != nil {
		return nil, err
	}
	return f.decodeConfig()
}

func (f configFile) decodeConfig() (*Config, error) {
	d := newDecoder(f)
	root := d.parseYAML(f.text)
	if root == nil {
		return nil, d.toError()
	}
	c := newDefaultConfig()
	c.Path, c.Digest, c.Content = f.path, f.digest, f.content
	var err error
	if c.IO, err = GetDefaultIO(); err != nil {
		return nil, err
	}
	d.decodeKey(d.newRootSchema(c), root, "")
	d.validate(c)
	if err := c.resolveStateDir(f.path); err != nil && !d.hasError("state_dir") {
		d.addErrorAt("state_dir", err.Error())
	}
	if err := d.toError(); err != nil {
		return nil, err
	}
	return c, nil
}

// FromFlags builds the config of a gateway that has no file: every request on
// the listen addresses goes to one pool, named "default".
func FromFlags(listen, upstreams []string) (*Config, error) {
	if len(listen) == 0 || len(upstreams) == 0 {
		return nil, errors.New("without a config file, give both --listen and --upstream, such as --listen :8080 --upstream 127.0.0.1:3000")
	}
	addresses, listenErr := parseFlag("--listen", listen, parseListenAddress)
	members, upstreamErr := parseFlag("--upstream", upstreams, baseDir(".").parseUpstream)
	io, ioErr := GetDefaultIO()
	if err := errors.Join(listenErr, upstreamErr, ioErr, checkDistinctUpstreams(members)); err != nil {
		return nil, err
	}

	pool := NewDefaultPool("default")
	pool.Upstreams = members
	c := newDefaultConfig()
	c.IO = io
	c.Pools = []Pool{pool}
	c.Routes = []Route{{Path: "/", Pool: pool.Name}}
	for _, address := range addresses {
		c.Listeners = append(c.Listeners, Listener{Address: address})
	}
	slices.Sort(addresses)
	if err := c.resolveStateDir(strings.Join(addresses, " ")); err != nil {
		return nil, err
	}
	return c, nil
}

func parseFlag[T comparable](flag string, texts []string, parse func(string) (T, error)) ([]T, error) {
	var values []T
	var errs []error
	for _, text := range texts {
		switch value, err := parse(text); {
		case err != nil:
			errs = append(errs, fmt.Errorf("%s %q %w", flag, text, err))
		case slices.Contains(values, value):
			errs = append(errs, fmt.Errorf("%s %q is given twice; remove one", flag, text))
		default:
			values = append(values, value)
		}
	}
	return values, errors.Join(errs...)
}
