package main

import (
	"errors"

	"github.com/ebbgate/ebbgate/config"
	"github.com/ebbgate/ebbgate/drain"
)

type addCmd struct {
	Pool      poolName `arg:"" help:"The pool to add the upstreams to."`
	Addresses []string `arg:"" name:"addr" help:"An address, such as 10.0.0.1:8080, https://api.internal, h2c://10.0.0.3:50051 or unix:/run/app.sock."`
	Weight    weight   `placeholder:"N" help:"The weight of each address, from 1 to 1000. Also applies to an address that is already in the pool."`
	enableFlags
}

func (c addCmd) Run() error {
	return c.enableTargets(drain.Subject{Pool: string(c.Pool)}, c.Addresses, int(c.Weight))
}

type weight int

// UnmarshalText implements [encoding.TextUnmarshaler].
func (w *weight) UnmarshalText(text []byte) error {
	n, err := config.ParseWeight(string(text))
	*w = weight(n)
	return err
}

type poolName string

// Validate rejects an empty name, such as an unset shell variable. An empty pool name would select
// every pool.
func (p poolName) Validate() error {
	if p == "" {
		return errors.New("the pool name is empty")
	}
	return nil
}
