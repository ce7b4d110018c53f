package main

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/ebbgate/ebbgate/drain/admin"
)

// injectGatewayFault injects f, and returns when the gateway serves again.
func (r *chaosRun) injectGatewayFault(ctx context.Context, f fault) error {
	if f == noFault {
		return nil
	}
	before, err := r.admin.Status(ctx)
	if err != nil {
		return err
	}
	switch f {
	case killGeneration:
		err = r.killGeneration(ctx, getServingPID(before))
	case killGateway:
		err = r.restartGateway(ctx, r.killGateway)
	case terminate:
		err = r.restartGateway(ctx, r.stopGateway)
	default:
		err = r.upgrade(ctx, f, before)
	}
	if err != nil {
		return err
	}
	after, err := r.admin.Status(ctx)
	if err == nil {
		r.report.verifyOperations(f, r.activeDrains, after)
	}
	return err
}

func (r *chaosRun) killGeneration(ctx context.Context, pid int) error {
	startTime := time.Now()
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		return err
	}
	if err := r.gateway.WaitUntil(ctx, func() bool { return syscall.Kill(pid, 0) != nil }); err != nil {
		return err
	}
	r.requestLog.recordIncident(generationCrashed, "", intervalSince(startTime))
	return r.waitUntilServing(ctx)
}

func (r *chaosRun) restartGateway(ctx context.Context, stop func(context.Context) error) error {
	startTime := time.Now()
	if err := stop(ctx); err != nil {
		return err
	}
	err := r.startGateway(ctx)
	r.requestLog.recordIncident(gatewayDown, "", intervalSince(startTime))
	return err
}

func (r *chaosRun) killGateway(ctx context.Context) error {
	startTime := time.Now()
	r.gateway.Kill()
	// Kill waits until the generation's output closes, but its listeners may close later.
	for _, addr := range []string{r.httpAddr, r.tlsAddr, r.tcpAddr} {
		for isListening(addr) {
			if err := sleep(ctx, time.Millisecond); err != nil {
				return err
			}
		}
	}
	r.requestLog.recordIncident(generationCrashed, "", intervalSince(startTime))
	return nil
}

func isListening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, syscall.ECONNREFUSED)
}

func (r *chaosRun) stopGateway(ctx context.Context) error {
	startTime := time.Now()
	if err := errors.Join(r.gateway.Signal(syscall.SIGTERM), r.gateway.WaitUntil(ctx, r.gateway.HasExited)); err != nil {
		return err
	}
	r.requestLog.recordIncident(gatewayStopping, "", intervalSince(startTime))
	_, lastResponseTime := r.requestLog.getLatestTimes("")
	r.report.verifyExit(r.gateway.ExitCode(), time.Since(lastResponseTime))
	return nil
}

func (r *chaosRun) upgrade(ctx context.Context, f fault, before admin.Status) error {
	restore, err := r.prepareUpgrade(f)
	if err != nil {
		return err
	}
	startTime := time.Now()
	_, upgradeErr := r.admin.Upgrade(ctx, false)
	after, err := r.waitForOneGeneration(ctx)
	if err != nil {
		return err
	}
	r.requestLog.recordIncident(gatewayUpgrading, "", intervalSince(startTime))
	if upgradeErr == nil {
		r.requestLog.recordConfigRevision(configRevision{r.configRevision, startTime})
	}
	r.report.verifyUpgrade(f, upgradeErr, before, after)
	return restore()
}

// waitForOneGeneration waits until the status shows one generation, for at most schedulingTolerance.
// It returns the last status.
func (r *chaosRun) waitForOneGeneration(ctx context.Context) (admin.Status, error) {
	for deadline := time.Now().Add(schedulingTolerance); ; time.Sleep(10 * time.Millisecond) {
		if status, err := r.admin.Status(ctx); err != nil || len(status.Generations) == 1 || time.Now().After(deadline) {
			return status, err
		}
	}
}

// prepareUpgrade installs the binary and config that f requires. Every upgrade that must succeed loads
// the config's next revision.
func (r *chaosRun) prepareUpgrade(f fault) (restore func() error, err error) {
	binary, backup := r.getPath(binaryFile), r.getPath("backup")
	switch restore = func() error { return nil }; f {
	case newBinary:
		program, err := os.ReadFile(binary)
		if err := errors.Join(err, r.installFile(binaryFile, program)); err != nil {
			return nil, err
		}
	case badConfig:
		return func() error { return r.installFile(configFile, r.buildConfig()) }, r.installFile(configFile, []byte("listeners: 7"))
	case badBinary:
		return func() error { return os.Rename(backup, binary) },
			errors.Join(os.Rename(binary, backup), r.installFile(binaryFile, []byte("#!/bin/sh\nexit 1\n")))
	}
	r.configRevision++
	return restore, r.installFile(configFile, r.buildConfig())
}
