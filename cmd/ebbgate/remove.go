package main

import "github.com/ebbgate/ebbgate/drain"

type removeCmd struct {
	Pool      poolName `arg:"" help:"The pool to remove the upstreams from. Other pools keep using them, so use drain before you stop one."`
	Addresses []string `arg:"" name:"addr" help:"An upstream's address, as it was configured or added."`
	drainFlags
}

func (c removeCmd) Run() error {
	return c.drainTargets(drain.Subject{Pool: string(c.Pool)}, c.Addresses, 0)
}
