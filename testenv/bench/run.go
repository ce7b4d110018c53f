package main

import (
	"context"
	"errors"
	"io"
	"os/exec"

	"github.com/ebbgate/ebbgate/cmd/ebbgate/demo/subprocess"
)

// bench is one run of the benchmark.
type bench struct {
	options
	dir             string
	selectedProxies []program // the proxies to measure
	origin          *server
	builtinOrigins  builtinOrigins
}

// requiredPrograms lists the programs that every run needs on PATH.
var requiredPrograms = []string{"taskset", "openssl", origin.path}

func run(ctx context.Context, o options, table, progress io.Writer) error {
	dir, err := subprocess.MakeTempDir()
	if err != nil {
		return err
	}
	defer dir.Close()

	b := &bench{options: o, dir: dir.Path}
	if err := b.prepare(); err != nil {
		return err
	}
	if err := b.startOrigin(ctx); err != nil {
		return err
	}
	defer b.origin.stop()
	if err := b.builtinOrigins.start(ctx); err != nil {
		return err
	}
	defer b.builtinOrigins.stop()

	switch o.Suite {
	case "idle":
		return b.runIdle(ctx, table)
	case "handover":
		return b.runHandover(ctx, table)
	case "reload":
		return b.runReload(ctx, table)
	}
	results, err := b.runWorkloads(ctx, progress)
	return errors.Join(err, b.writeReport(table, results)) // an error keeps the completed workloads
}

func (b *bench) prepare() error {
	for _, name := range requiredPrograms {
		if _, err := exec.LookPath(name); err != nil {
			return err
		}
	}
	if err := b.findProxies(); err != nil {
		return err
	}
	return b.LoadCPU.pinCurrentProcess()
}

func (b *bench) startOrigin(ctx context.Context) (err error) {
	if err := errors.Join(b.writeBodies(), b.writeCertificate()); err != nil {
		return err
	}
	largestPool := workloads[0]
	for _, w := range b.getWorkloads() {
		largestPool.Pool = max(largestPool.Pool, w.Pool)
	}
	b.origin, err = b.start(ctx, origin, b.LoadCPU, largestPool)
	return err
}
